#include <algorithm>

#include "parts.hpp"

namespace autokernel {

double test_reference(const TargetKernels& kernels, std::uint64_t seed, const StageReport& report) {
  double worst = 0;
  for (const NamedSize& size : kernels.target().sizes(kernels.device().machine().is_cpu).scored) {
    report("testing the reference at " + size.name);
    const Case described = kernels.public_case(size);
    worst = std::max(worst, kernels.oracle().test_itself(described, derive_seed(seed, size.name)));
  }
  return worst;
}

}  // namespace autokernel
