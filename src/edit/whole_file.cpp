#include <algorithm>
#include <unordered_set>

#include "autokernel/support/text.hpp"
#include "file_names.hpp"
#include "formats.hpp"
#include "line_text.hpp"

namespace autokernel::edit {
namespace {

std::string_view first_text_line(LineSpan lines) {
  const auto line = std::find_if_not(lines.begin(), lines.end(), is_blank);
  return line == lines.end() ? std::string_view() : *line;
}

bool has_preamble(std::string_view text) {
  return contains_any(text, {"#include", "#pragma once"});
}

}  // namespace

std::optional<FileChange> read_whole_file(const Block& block) {
  if (block.lines.empty()) return std::nullopt;
  FileChange change{.kind = FileChange::Kind::whole_file, .content = block.lines};
  std::string_view first = block.lines.front();
  const bool is_comment = consume(first, "//");
  const std::string path_inside = path_on_line(first);
  if (!path_inside.empty() && !is_comment) change.content.erase(change.content.begin());
  // Illustrations often say in a comment where they are from.
  if (block.path.empty() &&
      (path_inside.empty() || (is_comment && is_excerpt(LineSpan(block.lines).subspan(1), "")))) {
    return std::nullopt;
  }
  change.old_path = change.new_path = block.path.empty() ? path_inside : block.path;
  return change;
}

std::string recognize_whole_file(const Block& block, const SourceTree& kernel) {
  const std::unordered_set<std::string_view> sent(block.lines.begin(), block.lines.end());
  Lines names;
  for (const auto& [name, text] : kernel) {
    Lines lines = split_lines(text);
    std::erase_if(lines, is_blank);
    const std::size_t shared = std::count_if(
        lines.begin(), lines.end(), [&](const std::string& line) { return sent.contains(line); });
    if (4 * shared > 3 * lines.size() && lines.front() == first_text_line(block.lines)) {
      names.push_back(name);
    }
  }
  return names.size() == 1 ? names.front() : "";
}

bool is_excerpt(LineSpan lines, std::string_view old_text) {
  const std::string text = join_lines(lines);
  if (has_preamble(text)) return false;
  if (!indentation(first_text_line(lines)).empty()) return true;
  // A true rewrite this much shorter has moved code to files that it would have to include.
  return 4 * text.size() < (has_preamble(old_text) ? 3 : 1) * old_text.size();
}

}  // namespace autokernel::edit
