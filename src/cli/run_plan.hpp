#pragma once

#include <memory>
#include <string>

#include "commands.hpp"

namespace autokernel {

/// What `run` will do, with every default settled.
struct RunPlan {
  fs::path folder;
  Target target;
  bool tests_target = false;  ///< For a new run of a user's target. CI tests the built-in ones.
  DeviceId device;
  std::string from;
  std::string provider_name;
  std::unique_ptr<Provider> provider;  ///< Null for a sweep.
  std::unique_ptr<Provider> helper;    ///< Null without --helper-model.
  std::string settings_hash;           ///< Of the flags that a server could object to.
  Limits limits;
  bool is_fallback = false;  ///< A rehearsal that was chosen for lack of a GPU.
};

/// Verifies the provider, but writes nothing and spends nothing. Throws Error for flags that cannot
/// work.
RunPlan plan_run(const Arguments& arguments);

}  // namespace autokernel
