#pragma once

#include "autokernel/oracle/target_kernels.hpp"

namespace autokernel {

/// The four functions of a target.cu, through judge_entry.cu. `kernels` must outlive it.
std::unique_ptr<Oracle> make_cuda_oracle(const TargetKernels& kernels);

}  // namespace autokernel
