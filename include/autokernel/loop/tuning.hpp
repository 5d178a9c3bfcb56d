#pragma once

#include "autokernel/loop/lab.hpp"

namespace autokernel {

/// Tries other values for the knobs that a promising experiment declared, in at most `trials`
/// unrecorded comparisons. Values that beat the experiment's own become the next experiment, and
/// the result says whether there was one.
bool tune_new_knobs(Lab& lab, int id, int trials);

}  // namespace autokernel
