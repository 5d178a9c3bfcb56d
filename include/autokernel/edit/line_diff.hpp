#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "autokernel/edit/change.hpp"

namespace autokernel::edit {

using LineViews = std::vector<std::string_view>;

struct DiffLine {
  Mark mark;
  std::string_view text;
};

/// Lines with their line feeds, so that a last line without one differs from one with.
LineViews terminated_lines(std::string_view text);

/// Every line of both sides, in order. The result is minimal if at most `depth` shared lines are
/// added or removed, and correct always. Time is proportional to lines times depth.
std::vector<DiffLine> diff_lines(const LineViews& before, const LineViews& after, int depth);

}  // namespace autokernel::edit
