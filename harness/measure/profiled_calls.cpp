#include <algorithm>

#include "autokernel/measure/stages.hpp"
#include "workload.hpp"

namespace autokernel {

Profile call_for_profiler(const TargetKernels& target, const LoadedKernel& kernel,
                          const std::vector<std::string>& sizes, const StageReport& report) {
  Profile profile;
  for (const NamedSize& named : target.target().sizes(target.device().machine().is_cpu).scored) {
    if (std::ranges::count(sizes, named.name) == 0) continue;
    report("profiling " + named.name);
    const Case size = target.public_case(named);
    const ak::Plan plan = kernel.plan_for(size);
    Workload(target, size, 1, plan.scratch_bytes).call_for_profiler(kernel, plan);
    for (const LaunchShape& launch : kernel.shapes(plan)) {
      profile.launches.push_back({named.name, launch.kernel});
    }
  }
  return profile;
}

}  // namespace autokernel
