#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "autokernel/lab/lab.hpp"
#include "autokernel/store/night.hpp"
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
  std::vector<Lessons> lessons;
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

/// Starts or resumes the lab's run, and gives it the plan's lessons. The lab is ready only if the
/// verdict passes.
Verdict take_up_run(const RunPlan& plan, RunWriter& writer, Lab& lab);

/// Tests the plan's target, and says how that went.
bool passes_self_test(const Arguments& arguments, const RunPlan& plan, Console& console);

/// What is left of the night, or else enough to measure two kernels but not to wait in a queue.
Seconds time_outside_search(const Account& account, const Limits& limits);

/// Verifies the provider, but writes nothing and spends nothing. Throws Error for flags that cannot
/// work.
RunPlan plan_run(const Arguments& arguments);

// The steps of plan_run. A night over a plan takes them for each target, or once for all.

/// --device, or else the GPU, or else a rehearsal.
void choose_device(const Arguments& arguments, RunPlan& plan);

/// Settles the folder, target, device and starting kernel, and requires consent to their code.
RunPlan place_run(const Arguments& arguments);

/// From --lessons. Where either side is a plan, only a run of the same target teaches.
std::vector<Lessons> chosen_lessons(const Arguments& arguments, const RunPlan& plan, bool is_part);

/// Settles the provider and the limits of a plan that has its device.
void choose_provider(const Arguments& arguments, const Account& account, RunPlan& plan);

}  // namespace autokernel
