#pragma once

#include <string_view>

#include "autokernel/core/machine.hpp"
#include "autokernel/core/verdict.hpp"

namespace autokernel {

/// How many times the bf16 rate the fastest matrix instruction in this PTX may reach; at least 1.
double arithmetic_factor(std::string_view ptx, int capability);

/// Sets each size's share of the limit. Returns a size that took less time than is possible, or
/// null.
const SizeTiming* compare_with_limits(TimedRun& run, const Machine& machine, double arithmetic);

}  // namespace autokernel
