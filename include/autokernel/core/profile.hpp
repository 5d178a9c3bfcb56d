#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

// What Nsight Compute saw of a kernel. It is evidence for a prompt, and plays no part in a verdict.
namespace autokernel {

struct LaunchProfile {
  std::string size;
  std::string kernel;
  /// By the keys in judge/profiler.cpp. One that the card cannot count is missing.
  std::map<std::string, double> figures;
  /// The share of all warps' cycles that each reason for waiting took.
  std::map<std::string, double> stalls;
};

/// Empty where Nsight Compute is not installed.
struct Profile {
  std::vector<LaunchProfile> launches;
  std::string failure;  ///< Why there are no launches, although it is installed.
};

void to_json(nlohmann::json& json, const Profile& profile);
void from_json(const nlohmann::json& json, Profile& profile);

}  // namespace autokernel
