#pragma once

#include <cstdint>

#include "autokernel/core/stage.hpp"
#include "autokernel/measure/loaded_kernel.hpp"

// The harness's test of a target: a reference that accepts anything would waste a whole night.
namespace autokernel {

/// An output that is this much too large everywhere must fail.
inline constexpr float kSelfTestPerturbation = 0.05F;

/// The target's sizes must be soundly described, and each output of the kernel, which should be a
/// right one, must fail when zeroed, stale or perturbed. Throws Rejection, which is a `violation`
/// for a fault of the target's. The target's build must end with spoiler.cuh.
void self_test(const TargetKernels& kernels, const LoadedKernel& kernel, std::uint64_t seed,
               const StageReport& report);

/// For a Python target, which needs no kernel. Returns the worst error of PyTorch's own results.
double test_reference(const TargetKernels& kernels, std::uint64_t seed, const StageReport& report);

}  // namespace autokernel
