#pragma once

#include <cstdint>

#include "autokernel/core/profile.hpp"
#include "autokernel/core/stage.hpp"
#include "autokernel/measure/loaded_kernel.hpp"

// What a worker does on a device. Each throws Rejection, and names the place in its
// reports just before it, so that even a worker that dies has said where.
namespace autokernel {

struct CheckJob {
  const LoadedKernel* kernel = nullptr;
  std::uint64_t seed = 0;
  bool listed_sizes = true;  ///< The public sizes and the target's kinds of hidden size.
  bool whole_domain = true;  ///< Hundreds of sizes chosen for this kernel, and twisted values.
  std::vector<std::string> failing_cases;  ///< Of earlier kernels.
  /// Told before each trial what Verdict::failing_case would be, and at the end that there is none.
  std::function<void(const std::string&)> on_case = [](const std::string&) {};
};

/// Returns the worst row's error.
double check_kernel(const TargetKernels& target, const CheckJob& job, const StageReport& report);

struct TimingJob {
  const LoadedKernel* candidate = nullptr;
  const LoadedKernel* parent = nullptr;  ///< Null to time the candidate alone.
  std::uint64_t seed = 0;
  bool sustained = false;
  bool times_same_work = false;  ///< Also where both launch the same code with the same plan.
  /// Whether a size needs no more pairs. It is asked once half of them are taken.
  bool (*is_settled)(const SizeTiming&) = [](const SizeTiming&) { return false; };
};

TimedRun time_kernels(const TargetKernels& target, const TimingJob& job, const StageReport& report);

/// One call at each of these scored sizes. Returns the launches in order, with their names alone.
Profile call_for_profiler(const TargetKernels& target, const LoadedKernel& kernel,
                          const std::vector<std::string>& sizes, const StageReport& report);

}  // namespace autokernel
