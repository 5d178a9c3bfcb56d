#pragma once

#include <memory>
#include <optional>
#include <string>

#include "autokernel/store/run.hpp"
#include "commands.hpp"
#include "console.hpp"

namespace autokernel {

/// The value of --from for a run whose first kernel is yet to be written.
inline constexpr const char* kNoKernel = "none";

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

/// A run folder gets shared, so it records a folder's name without the path to it.
std::string starting_kernel_name(const RunPlan& plan, const Machine& machine);

/// Empty for kNoKernel.
SourceTree starting_kernel(const RunPlan& plan, const Machine& machine);

/// Throws Error if --from names another kernel than the run started from.
void require_same_start(const RunPlan& plan, const Run& run);

/// Tests the plan's target, and says how that went.
bool passes_self_test(const Arguments& arguments, const RunPlan& plan, Console& console);

/// What is left of the night, or else enough to measure two kernels but not to wait in a queue.
Seconds time_outside_search(const Run& run, const Limits& limits);

/// Verifies the provider, but writes nothing and spends nothing. Throws Error for flags that cannot
/// work.
RunPlan plan_run(const Arguments& arguments);

}  // namespace autokernel
