#pragma once

#include "autokernel/store/experiment.hpp"

namespace autokernel {

/// Whether the experiment's kernel is correct, and near enough to its parent's speed to work on.
bool is_promising(const Experiment& experiment);

/// Whether the model marked the experiment as a rewrite, outside any side branch.
bool is_rewrite(const Experiment& experiment);

}  // namespace autokernel
