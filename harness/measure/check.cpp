#include <algorithm>

#include "autokernel/harness/stages.hpp"
#include "autokernel/harness/workload.hpp"

namespace autokernel {
namespace {

/// Uses a single copy, which has unmapped pages right behind every tensor.
double check_families(const TargetKernels& target, const LoadedKernel& kernel, const Case& size,
                      std::uint64_t seed, const StageReport& report) {
  const ak::Plan plan = kernel.plan_for(size);
  const Workload workload(target, size, 1, plan.scratch_bytes);
  const Workload::Calls call = workload.record(kernel, plan, 1);
  double worst_error = 0;
  for (int round = 0; round < size.described.description.hard_rounds; ++round) {
    report("checking " + size.label);
    const Trial trial{.seed = seed, .round = round, .thorough = true};
    worst_error = std::max(worst_error, workload.run(call, trial).worst_error);
  }
  return worst_error;
}

/// Two calls back to back on equal, ordinary inputs.
double check_repeat(const TargetKernels& target, const LoadedKernel& kernel, const Case& size,
                    std::uint64_t seed) {
  const ak::Plan plan = kernel.plan_for(size);
  const int copies = Workload::possible_copies(size, 2);
  const Workload workload(target, size, copies, plan.scratch_bytes);
  const Trial trial{.seed = seed, .thorough = true, .same_inputs = true};
  return workload.run(workload.record(kernel, plan, copies), trial).worst_error;
}

}  // namespace

double check_kernel(const TargetKernels& target, const LoadedKernel& kernel, std::uint64_t seed,
                    const StageReport& report) {
  const SizeSet& sizes = target.target().sizes(target.device().machine().is_cpu);
  std::vector<Case> cases;
  for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
    for (const NamedSize& size : *list) cases.push_back(target.public_case(size));
  }
  const std::size_t timed_cases = cases.size();
  for (std::size_t i = 0; i < target.target().hidden_sizes.size(); ++i) {
    cases.push_back(target.hidden_case(static_cast<int>(i), seed));
  }

  double worst_error = 0;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const Case& size = cases[i];
    const std::uint64_t case_seed = derive_seed(seed, size.label);
    report("checking " + size.label);
    if (i < timed_cases) {
      worst_error = std::max(worst_error,
                             check_repeat(target, kernel, size, derive_seed(case_seed, "repeat")));
    }
    worst_error = std::max(worst_error, check_families(target, kernel, size, case_seed, report));
  }
  return worst_error;
}

}  // namespace autokernel
