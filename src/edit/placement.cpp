#include "placement.hpp"

#include <algorithm>
#include <iterator>

#include "autokernel/support/text.hpp"
#include "line_text.hpp"

namespace autokernel::edit {
namespace {

// A line number that is a little off still points at a match if no other is anywhere near.
constexpr std::size_t kNearLines = 5;
constexpr std::size_t kFarLines = 30;

/// Keeps the matches that pass, unless none does.
template <typename Predicate>
void prefer(std::vector<Match>& matches, Predicate passes) {
  if (std::any_of(matches.begin(), matches.end(), passes)) {
    std::erase_if(matches, [&](const Match& match) { return !passes(match); });
  }
}

std::optional<Match> match_at_line(const Document& document, const std::vector<Match>& matches,
                                   std::size_t line_number) {
  const auto within = [&](std::size_t distance) {
    const auto is_close = [&](std::size_t number) {
      return number > 0 &&
             std::max(number, line_number) - std::min(number, line_number) <= distance;
    };
    std::vector<Match> close;
    std::copy_if(matches.begin(), matches.end(), std::back_inserter(close),
                 [&](const Match& match) {
                   // A second diff of a file may count lines as they were before the first, or
                   // after it.
                   const SourceLine& line = document.lines()[match.first];
                   return is_close(line.number_before_reply) || is_close(line.number_before_change);
                 });
    return close;
  };
  if (const std::vector<Match> exact = within(0); exact.size() == 1) return exact.front();
  const std::vector<Match> near = within(kNearLines);
  if (near.size() == 1 && within(kFarLines).size() == 1) return near.front();
  return std::nullopt;
}

/// The closing brace of the block that a line opens or lies in, judged by indentation.
std::size_t end_of_scope(const Document& document, std::size_t anchor) {
  const std::vector<SourceLine>& lines = document.lines();
  const std::size_t depth = indentation(lines[anchor].text).size();
  for (std::size_t i = anchor + 1; i < lines.size(); ++i) {
    const std::string& text = lines[i].text;
    if (trim(text).starts_with('}') && indentation(text).size() <= depth) return i;
  }
  return lines.size();
}

}  // namespace

std::optional<std::size_t> find_anchor(const Document& document, const Hunk& hunk) {
  if (hunk.anchor.empty()) return std::nullopt;
  std::optional<std::size_t> found;
  for (std::size_t i = 0; i < document.lines().size(); ++i) {
    const std::string& text = document.lines()[i].text;
    document.spend(1 + text.size() / 8);
    if (!trim(text).starts_with(hunk.anchor)) continue;
    if (found) return std::nullopt;
    found = i;
  }
  return found;
}

std::optional<Match> choose_match(const Document& document, const Hunk& hunk,
                                  std::vector<Match> matches, std::size_t previous_end) {
  const std::vector<SourceLine>& lines = document.lines();
  document.spend(4 * matches.size());
  // The hunks of one diff describe the file as it was, not the lines that they add.
  prefer(matches, [&](const Match& match) {
    return lines[match.first].number_before_change > 0 &&
           lines[match.last].number_before_change > 0;
  });
  if (hunk.is_at_end) {
    prefer(matches, [&](const Match& match) { return match.last + 1 == lines.size(); });
  }
  if (hunk.follows_previous) {
    prefer(matches, [&](const Match& match) { return match.first >= previous_end; });
  }
  if (matches.size() == 1) return matches.front();
  if (const std::optional<std::size_t> anchor = find_anchor(document, hunk)) {
    const std::size_t end = end_of_scope(document, *anchor);
    // Git's own anchor may be the function before the one that an exact number points into.
    prefer(matches, [&](const Match& match) {
      return (match.first >= *anchor && match.first <= end) ||
             lines[match.first].number_before_change == hunk.line_number;
    });
  }
  if (matches.size() == 1) return matches.front();
  return hunk.line_number ? match_at_line(document, matches, *hunk.line_number) : std::nullopt;
}

}  // namespace autokernel::edit
