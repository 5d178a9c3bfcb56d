#include <algorithm>

#include "autokernel/harness/rejection.hpp"
#include "autokernel/harness/self_test.hpp"
#include "autokernel/harness/stages.hpp"
#include "autokernel/harness/workload.hpp"

namespace autokernel {
namespace {

// At some sizes, a known race shows in only one call of five.
constexpr int kCachedRepeats = 4;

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
    try {
      worst_error = std::max(worst_error, workload.run(call, trial).worst_error);
    } catch (const Rejection& rejection) {
      // If ordinary inputs fail too, naming the hard ones would only mislead.
      if (rejection.outcome() == Outcome::incorrect) {
        workload.run(call, {.seed = seed, .thorough = true});
      }
      throw;
    }
  }
  return worst_error;
}

/// Two calls back to back, as in a timed sample: the second finds what the first left in scratch.
double check_succession(const TargetKernels& target, const LoadedKernel& kernel, const Case& size,
                        std::uint64_t seed, const StageReport& report) {
  const ak::Plan plan = kernel.plan_for(size);
  const int copies = Workload::possible_copies(size, 2);
  const Workload workload(target, size, copies, plan.scratch_bytes);
  const Workload::Calls calls = workload.record(kernel, plan, copies);
  const Trial equal{.seed = derive_seed(seed, "equal"), .thorough = true, .same_inputs = true};
  const double error = workload.run(calls, equal).worst_error;
  report("checking " + size.label + " in two calls on different inputs and used outputs");
  const Trial different{.seed = derive_seed(seed, "different"), .round = 0, .stale_outputs = true};
  return std::max(error, workload.run(calls, different).worst_error);
}

/// In a model, some inputs come from the cache. Loads then end in another order than in a timed
/// call, which shows races that it does not. Each input in turn is the only one outside, then none.
double check_cached_inputs(const TargetKernels& target, const LoadedKernel& kernel,
                           const Case& size, std::uint64_t seed, const StageReport& report) {
  const Machine& machine = target.device().machine();
  if (machine.is_cpu || size.described.description.bytes > static_cast<double>(machine.l2_bytes))
    return 0;
  const std::string stage =
      "checking " + size.label + " with inputs in the L2 cache, where a race can show";
  report(stage);
  const ak::Plan plan = kernel.plan_for(size);
  const Workload workload(target, size, 1, plan.scratch_bytes);
  const Workload::Calls call = workload.record(kernel, plan, 1);
  const std::vector<TensorInfo>& tensors = target.target().tensors;
  double worst_error = 0;
  for (std::size_t outside = 0; outside <= tensors.size(); ++outside) {
    if (outside < tensors.size() && tensors[outside].is_output) continue;
    Trial trial{.thorough = true};
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (i != outside && !tensors[i].is_output) trial.cached_inputs.push_back(i);
    }
    for (int repeat = 0; repeat < kCachedRepeats; ++repeat) {
      report(stage);
      trial.seed = derive_seed(seed, fmt::format("cached {}", repeat));
      worst_error = std::max(worst_error, workload.run(call, trial).worst_error);
    }
  }
  return worst_error;
}

struct Check {
  Case size;
  bool is_timed = false;
};

/// Cheap public sizes come first, since a reason may name them. The dearest come last, so that a
/// wrong kernel is soon refused even if it is slow.
std::vector<Check> list_checks(const TargetKernels& target, std::uint64_t seed) {
  const SizeSet& sizes = target.target().sizes(target.device().machine().is_cpu);
  std::vector<Check> checks;
  for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
    for (const NamedSize& size : *list) checks.push_back({target.public_case(size), true});
  }
  std::stable_sort(checks.begin(), checks.end(), [](const Check& a, const Check& b) {
    return a.size.described.description.operations < b.size.described.description.operations;
  });
  const auto dearest = static_cast<std::ptrdiff_t>(checks.size() / 4);
  for (std::size_t i = 0; i < target.target().hidden_sizes.size(); ++i) {
    checks.insert(checks.end() - dearest, {target.hidden_case(static_cast<int>(i), seed)});
  }
  return checks;
}

}  // namespace

double check_kernel(const TargetKernels& target, const LoadedKernel& kernel, std::uint64_t seed,
                    const StageReport& report) {
  self_test_if_asked(target, kernel, seed, report);
  double worst_error = 0;
  const std::vector<Check> checks = list_checks(target, seed);
  for (const auto& [size, is_timed] : checks) {
    const std::uint64_t size_seed = derive_seed(seed, size.label);
    report("checking " + size.label);
    worst_error = std::max(worst_error, check_families(target, kernel, size, size_seed, report));
    if (!is_timed) continue;
    worst_error = std::max(worst_error, check_succession(target, kernel, size, size_seed, report));
  }
  // Last, so that a plainer fault is named first.
  for (const Check& check : checks) {
    const std::uint64_t size_seed = derive_seed(seed, check.size.label);
    worst_error =
        std::max(worst_error, check_cached_inputs(target, kernel, check.size, size_seed, report));
  }
  return worst_error;
}

}  // namespace autokernel
