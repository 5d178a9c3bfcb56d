#pragma once

#include <memory>
#include <optional>
#include <string>

#include "autokernel/store/run.hpp"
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
  std::optional<Seconds> time_to_get_ready;  ///< Unset for a new run, whose time starts later.
  bool is_fallback = false;                  ///< A rehearsal that was chosen for lack of a GPU.
};

/// What is left of the night, or else enough to measure two kernels but not to wait in a queue.
Seconds time_outside_search(const Run& run, const Limits& limits);

/// Verifies the provider, but writes nothing and spends nothing. Throws Error for flags that cannot
/// work.
RunPlan plan_run(const Arguments& arguments);

}  // namespace autokernel
