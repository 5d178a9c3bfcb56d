#include "autokernel/edit/change.hpp"

#include <algorithm>

namespace autokernel::edit {

bool Hunk::has_change() const {
  return std::any_of(lines.begin(), lines.end(),
                     [](const HunkLine& line) { return line.mark != Mark::kept; });
}

Lines Hunk::lines_except(Mark mark) const {
  Lines result;
  for (const HunkLine& line : lines) {
    if (line.mark != mark) result.push_back(line.text);
  }
  return result;
}

}  // namespace autokernel::edit
