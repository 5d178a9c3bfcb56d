#include <algorithm>

#include "autokernel/edit/line_diff.hpp"
#include "autokernel/support/text.hpp"
#include "formats.hpp"
#include "line_text.hpp"

namespace autokernel::edit {
namespace {

// Aligning the two sides only finds the context, so a shallow search does.
constexpr int kAlignmentDepth = 32;

/// Markers have seven characters, give or take a miscount. Longer rules are source text.
bool is_block_marker(std::string_view line, char character, std::string_view word) {
  line = trim(line);
  const std::size_t length = std::min(line.find_first_not_of(character), line.size());
  return length >= 5 && length <= 9 && trim(line.substr(length), " >") == word;
}

bool is_divider(std::string_view line) {
  return is_block_marker(line, '=', "");
}

bool is_replace_marker(std::string_view line) {
  return is_block_marker(line, '>', "REPLACE") || is_block_marker(line, '+', "REPLACE");
}

Hunk align_sides(LineSpan search, LineSpan replace) {
  if (std::ranges::all_of(search, is_blank)) search = {};
  Hunk hunk{.is_at_end = search.empty(), .is_search_block = true};
  for (const DiffLine& line : diff_lines({search.begin(), search.end()},
                                         {replace.begin(), replace.end()}, kAlignmentDepth)) {
    hunk.lines.push_back({line.mark, std::string(line.text)});
  }
  return hunk;
}

}  // namespace

bool is_search_marker(std::string_view line) {
  return is_block_marker(line, '<', "SEARCH") || is_block_marker(line, '-', "SEARCH");
}

bool resembles_block_marker(std::string_view line) {
  line = trim(line);
  if (starts_with_any(line, {"<<<<<", ">>>>>"})) return true;
  const std::string_view word = trim(line, " <>[]-+=*#:");
  // In lower case these are ordinary words, unless they come in a tag or after a rule.
  const bool is_marked = starts_with_any(line, {"<", "---", "+++"});
  for (const std::string_view known : {"SEARCH", "REPLACE", "ORIGINAL", "UPDATED"}) {
    if (word == known || (is_marked && lower_case(word) == lower_case(known))) return true;
  }
  return false;
}

Hunk read_search_block(LineSpan& rest) {
  const LineSpan body = rest.subspan(1);
  std::vector<std::size_t> dividers;
  std::size_t end = 0;
  for (; end < body.size() && !is_replace_marker(body[end]) && !is_search_marker(body[end]);
       ++end) {
    if (is_divider(body[end])) dividers.push_back(end);
  }
  if (end == body.size() || is_search_marker(body[end])) {
    throw Refusal(
        "a SEARCH block is not closed by `>>>>>>> REPLACE`, so it may be cut off. Send it in "
        "full.");
  }
  if (dividers.size() != 1) {
    throw Refusal(
        "a SEARCH block has {} `=======` lines and needs exactly one. Send a unified diff instead.",
        dividers.size());
  }
  rest = body.subspan(end + 1);
  return align_sides(body.first(dividers.front()), body.first(end).subspan(dividers.front() + 1));
}

}  // namespace autokernel::edit
