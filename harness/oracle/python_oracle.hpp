#pragma once

#include "autokernel/oracle/target_kernels.hpp"

namespace autokernel {

/// Takes its sizes from `generated`, the oracle of the target's target.cu, and its inputs and
/// verdicts from the user's PyTorch code on the same device.
std::unique_ptr<Oracle> make_python_oracle(const TargetKernels& kernels,
                                           std::unique_ptr<Oracle> generated,
                                           std::unique_ptr<PythonProcess> python);

}  // namespace autokernel
