#pragma once

#include "autokernel/harness/target_kernels.hpp"

namespace autokernel {

/// The worst row's error. Throws Rejection, worded for a model to act on, if anything was wrong.
double judge_findings(const ak::Findings& findings, const Target& target);

/// Throws Rejection if `calls` calls took less time than the hardware could possibly need.
void check_physical_floor(double total_us, int calls, const ak::Description& work,
                          const Machine& machine);

}  // namespace autokernel
