#include "autokernel/edit/line_diff.hpp"

#include <algorithm>
#include <span>
#include <unordered_map>
#include <unordered_set>

// Myers's greedy search, restarted from its furthest point whenever it reaches the depth limit.
namespace autokernel::edit {
namespace {

/// A line that both sides hold. No other can be kept, so the search never sees the rest.
struct SharedLine {
  std::size_t identity;
  std::size_t index;
};
using SharedLines = std::span<const SharedLine>;

struct KeptLines {
  std::vector<bool> before;
  std::vector<bool> after;
};

using Identities = std::unordered_map<std::string_view, std::size_t>;

Identities identify_shared_lines(const LineViews& before, const LineViews& after) {
  const std::unordered_set<std::string_view> in_after(after.begin(), after.end());
  Identities identities;
  for (const std::string_view line : before) {
    if (in_after.contains(line)) identities.try_emplace(line, identities.size());
  }
  return identities;
}

std::vector<SharedLine> shared_lines(const LineViews& lines, const Identities& identities) {
  std::vector<SharedLine> shared;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const auto found = identities.find(lines[i]);
    if (found != identities.end()) shared.push_back({found->second, i});
  }
  return shared;
}

class PathSearch {
 public:
  PathSearch(SharedLines before, SharedLines after) : before_(before), after_(after) {}

  /// Marks the lines kept on the best path, and returns how many of each side that path covers.
  std::pair<int, int> advance(int depth, KeptLines& kept) {
    const Step end = search(depth);
    for (Step step = end; step.edits >= 0;) {
      const Entry entry = enter(step);
      for (int x = entry.x; x < reach(step); ++x) {
        kept.before[before_[x].index] = kept.after[after_[x - step.diagonal()].index] = true;
      }
      step = {step.edits - 1, entry.previous_removals};
    }
    return {reach(end), reach(end) - end.diagonal()};
  }

 private:
  struct Step {
    int edits;
    int removals;
    int diagonal() const { return 2 * removals - edits; }
  };
  struct Entry {
    int x;  ///< Lines of `before` used up, or -1 if the step leaves the grid.
    int previous_removals;
  };

  int reach(Step step) const {
    if (step.removals < 0 || step.removals > step.edits) return -1;
    return reach_[step.edits * (step.edits + 1) / 2 + step.removals];
  }

  Entry enter(Step step) const {
    if (step.edits == 0) return {0, 0};
    int by_adding = reach({step.edits - 1, step.removals});
    if (by_adding - step.diagonal() > std::ssize(after_)) by_adding = -1;
    int by_removing = reach({step.edits - 1, step.removals - 1});
    by_removing = by_removing >= 0 && by_removing < std::ssize(before_) ? by_removing + 1 : -1;
    return by_removing > by_adding ? Entry{by_removing, step.removals - 1}
                                   : Entry{by_adding, step.removals};
  }

  Step search(int depth) {
    Step best{0, 0};
    int best_progress = -1;
    for (int edits = 0; edits <= depth; ++edits) {
      for (int removals = 0; removals <= edits; ++removals) {
        const Step step{edits, removals};
        int x = enter(step).x;
        int y = x - step.diagonal();
        while (x >= 0 && x < std::ssize(before_) && y < std::ssize(after_) &&
               before_[x].identity == after_[y].identity) {
          ++x;
          ++y;
        }
        reach_.push_back(x);
        if (x < 0 || x + y <= best_progress) continue;
        best = step;
        best_progress = x + y;
        if (x == std::ssize(before_) && y == std::ssize(after_)) return best;
      }
    }
    return best;
  }

  SharedLines before_;
  SharedLines after_;
  std::vector<int> reach_;  ///< A triangle: the furthest x for each count of edits and removals.
};

}  // namespace

LineViews terminated_lines(std::string_view text) {
  LineViews lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

std::vector<DiffLine> diff_lines(const LineViews& before, const LineViews& after, int depth) {
  const Identities identities = identify_shared_lines(before, after);
  const std::vector<SharedLine> shared_before = shared_lines(before, identities);
  const std::vector<SharedLine> shared_after = shared_lines(after, identities);
  KeptLines kept{std::vector<bool>(before.size()), std::vector<bool>(after.size())};
  for (SharedLines left = shared_before, right = shared_after; !left.empty() && !right.empty();) {
    const auto [used_left, used_right] = PathSearch(left, right).advance(depth, kept);
    left = left.subspan(used_left);
    right = right.subspan(used_right);
  }

  std::vector<DiffLine> lines;
  for (std::size_t x = 0, y = 0; x < before.size() || y < after.size();) {
    if (x < before.size() && !kept.before[x]) {
      lines.push_back({Mark::removed, before[x++]});
    } else if (!kept.after[y]) {
      lines.push_back({Mark::added, after[y++]});
    } else {
      lines.push_back({Mark::kept, before[x++]});
      ++y;
    }
  }
  return lines;
}

}  // namespace autokernel::edit
