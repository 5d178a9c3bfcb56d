#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "autokernel/core/verdict.hpp"

// A peer is what the user already has: eager PyTorch, torch.compile, cuBLAS or cuDNN.
namespace autokernel {

/// The two sides are timed in different processes, so a smaller lead may be noise.
inline constexpr double kLeastWin = 1.02;

struct PeerTiming {
  std::string size;
  std::string peer;
  double us = 0;  ///< The median per call.
};

/// All empty where there is nothing to compare with.
struct PeerTimes {
  std::string pytorch;  ///< Its version.
  std::vector<PeerTiming> timings;
  std::vector<std::string> failures;  ///< What was not timed, and why.
};

void to_json(nlohmann::json& json, const PeerTimes& times);
void from_json(const nlohmann::json& json, PeerTimes& times);

/// A kernel beside the fastest peer at one size.
struct SizeStanding {
  std::string name;
  bool scored = true;
  double us = 0;
  std::string peer;
  double peer_us = 0;

  double ratio() const { return peer_us / us; }
  bool wins() const { return ratio() >= kLeastWin; }
};

struct Standing {
  std::vector<SizeStanding> sizes;  ///< Those at which both sides were timed.
  double ratio = 1;                 ///< The geometric mean over the scored ones, by their weights.

  /// Null if the size is not among them.
  const SizeStanding* at(const std::string& size) const;
};

void to_json(nlohmann::json& json, const Standing& standing);

/// Unset unless both sides were timed at some scored size.
std::optional<Standing> compare_with_peers(const std::vector<SizeTiming>& sizes,
                                           const PeerTimes& times);

}  // namespace autokernel
