#pragma once

#include <vector>

#include "autokernel/store/run.hpp"

namespace autokernel {

/// A correct kernel that was not kept but deserves more experiments, and what has continued it.
struct Branch {
  Move move = Move::pursue;  ///< Or follow_up.
  int root = 0;
  int head = 0;  ///< Its fastest experiment.
  int steps_left = 0;
  int steps_taken = 0;
};

/// The branches that have steps left: the follow-ups first, and then by age.
std::vector<Branch> open_branches(const Run& run);

}  // namespace autokernel
