#include <algorithm>
#include <span>

#include "autokernel/edit/edit.hpp"
#include "autokernel/edit/line_diff.hpp"

namespace autokernel {
namespace {

using edit::DiffLine;
using edit::Mark;

constexpr std::size_t kContextLines = 3;

/// Deep enough for a minimal diff of any real kernel, and shallower as files grow absurd.
int search_depth(std::size_t lines) {
  return static_cast<int>(std::clamp<std::size_t>(40'000'000 / (lines + 1), 16, 2000));
}

std::size_t count_lines(const SourceTree& tree) {
  std::size_t lines = 0;
  for (const auto& [name, text] : tree) lines += std::ranges::count(text, '\n');
  return lines;
}

struct LineCounts {
  std::size_t before = 0;
  std::size_t after = 0;

  void add(std::span<const DiffLine> lines) {
    for (const DiffLine& line : lines) {
      before += line.mark != Mark::added ? 1 : 0;
      after += line.mark != Mark::removed ? 1 : 0;
    }
  }
};

std::string format_hunk(std::span<const DiffLine> lines, LineCounts above) {
  LineCounts size;
  size.add(lines);
  // An empty range is named by the line above it.
  std::string text = fmt::format("@@ -{},{} +{},{} @@\n", above.before + (size.before > 0 ? 1 : 0),
                                 size.before, above.after + (size.after > 0 ? 1 : 0), size.after);
  for (const DiffLine& line : lines) {
    text.append(1, static_cast<char>(line.mark)).append(line.text);
    if (!line.text.ends_with('\n')) text += "\n\\ No newline at end of file\n";
  }
  return text;
}

std::string format_hunks(std::span<const DiffLine> lines) {
  std::string text;
  LineCounts above;
  std::size_t done = 0;
  for (std::size_t first = 0; first < lines.size(); ++first) {
    if (first < done || lines[first].mark == Mark::kept) continue;
    std::size_t last = first;
    for (std::size_t i = first; i < lines.size() && i <= last + 2 * kContextLines + 1; ++i) {
      if (lines[i].mark != Mark::kept) last = i;
    }
    const std::size_t begin = first - std::min(first, kContextLines);
    const std::size_t end = std::min(last + 1 + kContextLines, lines.size());
    above.add(lines.subspan(done, begin - done));
    text += format_hunk(lines.subspan(begin, end - begin), above);
    above.add(lines.subspan(begin, end - begin));
    done = end;
  }
  return text;
}

edit::LineViews lines_of_file(const SourceTree& tree, const std::string& name) {
  const auto file = tree.find(name);
  return file == tree.end() ? edit::LineViews() : edit::terminated_lines(file->second);
}

}  // namespace

// With a "diff --git" line, git takes paths from the top of any enclosing repository and silently
// skips the kernel's files. So only an empty file, which has no other spelling, gets one. Those
// come last, because git would read the next file's headers as part of theirs.
std::string make_diff(const SourceTree& before, const SourceTree& after) {
  SourceTree all_files = before;
  all_files.insert(after.begin(), after.end());
  const int depth = search_depth(count_lines(before) + count_lines(after));
  std::string diff;
  std::string empty_files;
  for (const auto& [name, text] : all_files) {
    const bool is_new = !before.contains(name);
    const bool is_deleted = !after.contains(name);
    if (!is_new && !is_deleted && text == after.at(name)) continue;
    if ((is_new || is_deleted) && text.empty()) {
      empty_files += fmt::format("diff --git a/{0} b/{0}\n{1} file mode 100644\n", name,
                                 is_new ? "new" : "deleted");
      continue;
    }
    diff += fmt::format("--- {}\n+++ {}\n", is_new ? "/dev/null" : "a/" + name,
                        is_deleted ? "/dev/null" : "b/" + name);
    diff += format_hunks(
        edit::diff_lines(lines_of_file(before, name), lines_of_file(after, name), depth));
  }
  return diff + empty_files;
}

}  // namespace autokernel
