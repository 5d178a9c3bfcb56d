#include <algorithm>

#include "autokernel/edit/formats.hpp"
#include "autokernel/edit/line_diff.hpp"
#include "autokernel/edit/line_text.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel::edit {
namespace {

// Aligning the two sides only finds the context, so a shallow search does.
constexpr int kAlignmentDepth = 32;

/// Markers have seven characters, give or take a miscount. Longer rules are source text.
bool is_block_marker(std::string_view line, char character, std::string_view word) {
  line = trim(line);
  const std::size_t length = std::min(line.find_first_not_of(character), line.size());
  return length >= 5 && length <= 9 && strip(line.substr(length), " >") == word;
}

bool is_divider(std::string_view line) {
  return is_block_marker(line, '=', "");
}

bool is_replace_marker(std::string_view line) {
  return is_block_marker(line, '>', "REPLACE") || is_block_marker(line, '>', "");
}

Hunk align_sides(LineSpan search, LineSpan replace) {
  if (std::all_of(search.begin(), search.end(), is_blank)) search = {};
  Hunk hunk{.is_at_end = search.empty(), .is_search_block = true};
  for (const DiffLine& line : diff_lines({search.begin(), search.end()},
                                         {replace.begin(), replace.end()}, kAlignmentDepth)) {
    hunk.lines.push_back({line.mark, std::string(line.text)});
  }
  return hunk;
}

}  // namespace

bool is_search_marker(std::string_view line) {
  return is_block_marker(line, '<', "SEARCH");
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
    if (dividers.size() != 2) {
      throw Refusal(
          "a SEARCH block is not closed by `>>>>>>> REPLACE`, so it may be cut off. Send it in "
          "full.");
    }
    end = dividers.back();
  }
  // A second divider may stand for the closing marker, or just before it.
  const bool ends_in_divider = dividers.size() == 2 && dividers.back() + 1 >= end;
  if (dividers.size() != 1 && !ends_in_divider) {
    throw Refusal(
        "a SEARCH block has {} `=======` lines and needs exactly one. Send a unified diff instead.",
        dividers.size());
  }
  rest = body.subspan(end + 1);
  const LineSpan sides = body.first(ends_in_divider ? dividers.back() : end);
  return align_sides(sides.first(dividers.front()), sides.subspan(dividers.front() + 1));
}

}  // namespace autokernel::edit
