#include "merge.hpp"

#include <algorithm>

#include "autokernel/edit/line_diff.hpp"

namespace autokernel {
namespace {

// Past this many changed lines a diff is no longer minimal, which at worst makes a conflict.
constexpr int kDiffDepth = 1000;

/// The origin's lines from `begin` up to `end` become `text`.
struct Replacement {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::string text;

  bool operator==(const Replacement&) const = default;
};

void add_replacements(const edit::LineViews& origin, std::string_view changed,
                      std::vector<Replacement>& all) {
  std::size_t line_number = 0;
  bool is_open = false;
  for (const edit::DiffLine& line :
       edit::diff_lines(origin, edit::terminated_lines(changed), kDiffDepth)) {
    if (line.mark != edit::Mark::kept && !is_open) all.push_back({line_number, line_number, ""});
    is_open = line.mark != edit::Mark::kept;
    if (line.mark != edit::Mark::added) ++line_number;
    if (line.mark == edit::Mark::added) all.back().text += line.text;
    if (is_open) all.back().end = line_number;
  }
}

std::optional<std::string> merge_texts(std::string_view origin, std::string_view ours,
                                       std::string_view theirs) {
  const edit::LineViews lines = edit::terminated_lines(origin);
  std::vector<Replacement> all;
  add_replacements(lines, ours, all);
  add_replacements(lines, theirs, all);
  std::ranges::sort(all, {}, &Replacement::begin);
  all.erase(std::unique(all.begin(), all.end()), all.end());

  std::string merged;
  std::size_t done = 0;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Replacement& next = all[index];
    // Two changes that start at the same line have no order, even if one only adds lines.
    if (next.begin < done || (index > 0 && next.begin == all[index - 1].begin)) return std::nullopt;
    while (done < next.begin) merged += lines[done++];
    merged += next.text;
    done = next.end;
  }
  while (done < lines.size()) merged += lines[done++];
  return merged;
}

std::optional<std::string> file_in(const SourceTree& kernel, const std::string& name) {
  const auto found = kernel.find(name);
  return found == kernel.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

std::optional<SourceTree> merge_kernels(const SourceTree& origin, const SourceTree& ours,
                                        const SourceTree& theirs) {
  SourceTree all_files = ours;
  all_files.insert(theirs.begin(), theirs.end());
  SourceTree merged;
  std::size_t bytes = 0;
  for (const auto& file : all_files) {
    const auto before = file_in(origin, file.first);
    const auto our = file_in(ours, file.first);
    const auto their = file_in(theirs, file.first);
    std::optional<std::string> text = our == before ? their : our;
    if (our != before && their != before && our != their) {
      text = before && our && their ? merge_texts(*before, *our, *their) : std::nullopt;
      if (!text) return std::nullopt;
    }
    if (text) bytes += (merged[file.first] = *text).size();
  }
  if (bytes > kKernelLimitBytes || merged.size() > kKernelLimitFiles) return std::nullopt;
  return merged;
}

}  // namespace autokernel
