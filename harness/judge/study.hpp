#pragma once

#include "autokernel/oracle/target_kernels.hpp"
#include "protocol.hpp"

namespace autokernel {

/// The target with no hidden sizes, and of its public ones only these, or all if none is named.
Target public_part(Target target, const std::vector<std::string>& sizes);

/// `target` must be a public_part. Throws Rejection.
Study carry_out(const job::Observe& job, const TargetKernels& target, const StageReport& report);

}  // namespace autokernel
