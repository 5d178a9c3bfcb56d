#pragma once

#include "autokernel/oracle/target_kernels.hpp"

namespace autokernel {

/// The worst row's error. Throws Rejection, worded for a model to act on, if anything was wrong.
double judge_findings(const ak::Findings& findings, const Target& target);

/// The part of judge_findings that does not depend on the outputs' values.
void require_clean_memory(const ak::Findings& findings);

}  // namespace autokernel
