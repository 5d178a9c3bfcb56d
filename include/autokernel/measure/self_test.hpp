#pragma once

#include <cstdint>

#include "autokernel/core/stage.hpp"
#include "autokernel/measure/loaded_kernel.hpp"

// The harness's test of a target: a reference that accepts anything would waste a whole night.
namespace autokernel {

/// An output that is this much too large everywhere must fail.
inline constexpr float kSelfTestPerturbation = 0.05F;

/// A judge of the result checks the target as well as the kernel, which should be a right one: its
/// sizes must be soundly described, and each output must fail when zeroed, stale or perturbed. A
/// fault of the target's is a `violation`. The request is one more file, so it reaches any worker.
Target under_self_test(Target target);
bool is_under_self_test(const Target& target);

/// A worker's part, which does nothing for any other target. Throws Rejection.
void self_test_if_asked(const TargetKernels& target, const LoadedKernel& kernel, std::uint64_t seed,
                        const StageReport& report);

}  // namespace autokernel
