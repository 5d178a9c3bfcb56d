#pragma once

#include <string>
#include <vector>

#include "autokernel/store/run.hpp"

namespace autokernel {

/// What this run has to teach another: what it has inherited, and then its own, of bounded size.
std::vector<Lessons> lessons_of(const Run& run);

/// `known` with `more`, which replace those from the same run. The oldest drop out past a limit.
std::vector<Lessons> merge_lessons(std::vector<Lessons> known, const std::vector<Lessons>& more);

}  // namespace autokernel
