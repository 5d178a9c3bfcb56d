#pragma once

#include "autokernel/harness/target_kernels.hpp"

namespace autokernel {

/// The worst row's error. Throws Rejection, worded for a model to act on, if anything was wrong.
double judge_findings(const ak::Findings& findings, const Target& target);

/// Sets each size's share of the limit. Throws Rejection if one took less time than is possible.
void compare_with_limits(TimedRun& run, const Machine& machine);

}  // namespace autokernel
