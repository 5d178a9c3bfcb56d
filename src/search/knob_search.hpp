#pragma once

#include "autokernel/lab/lab.hpp"

namespace autokernel {

/// Tries other values for the knobs that a promising experiment declared, in unrecorded trials.
/// Returns whether values that beat the experiment's own have become an experiment.
bool tune_new_knobs(Lab& lab, int id, int trials);

}  // namespace autokernel
