#include "mismatch.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "autokernel/support/text.hpp"
#include "line_text.hpp"

namespace autokernel::edit {
namespace {

constexpr std::ptrdiff_t kShownAroundLines = 5;
constexpr std::size_t kShownLineBytes = 200;
constexpr std::size_t kShownMatches = 6;

/// All of `b` if `a` holds it, else the bytes that the two share at their starts and ends.
std::size_t shared_text(std::string_view a, std::string_view b) {
  if (!a.empty() && !b.empty() && memmem(a.data(), a.size(), b.data(), b.size()) != nullptr)
    return b.size();
  const std::size_t head = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
  a.remove_prefix(head);
  b.remove_prefix(head);
  return head + (std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
}

/// Lines added by earlier hunks take the number of the nearest old line above them.
std::size_t shown_number(const Document& document, std::size_t index) {
  while (index > 0 && document.lines()[index].number_before_reply == 0) --index;
  return std::max<std::size_t>(document.lines()[index].number_before_reply, 1);
}

std::string show_lines_around(const Document& document, std::ptrdiff_t centre) {
  const std::ptrdiff_t size = std::ssize(document.lines());
  centre = std::clamp<std::ptrdiff_t>(centre, 0, size - 1);
  const std::ptrdiff_t first = std::max<std::ptrdiff_t>(centre - kShownAroundLines, 0);
  std::string text =
      fmt::format("The closest real lines, from line {}:\n```\n", shown_number(document, first));
  for (std::ptrdiff_t i = first; i < std::min(size, centre + kShownAroundLines + 1); ++i) {
    text += printable(shorten(document.lines()[i].text, kShownLineBytes)) + '\n';
  }
  return text + "```\n";
}

}  // namespace

Resemblance closest_place(const Document& document, LineSpan wanted) {
  const std::vector<SourceLine>& lines = document.lines();
  if (wanted.empty() || lines.empty()) return {};
  std::unordered_map<std::size_t, std::size_t> offsets;
  std::size_t longest = 0;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    document.spend(10 + wanted[i].size());
    offsets.try_emplace(SourceLine(wanted[i]).loose_hash, i);
    if (wanted[i].size() > wanted[longest].size()) longest = i;
  }
  // Each line of the file votes for the start that would line it up with its twin. The longest
  // wanted line also takes partial votes, in case no line was copied right.
  const std::string_view probe = trim(wanted[longest]);
  std::vector<std::size_t> votes(wanted.size() + lines.size());
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string_view text = trim(lines[i].text);
    document.spend(4 + lines[i].text.size() / 8);
    if (const auto twin = offsets.find(lines[i].loose_hash); twin != offsets.end()) {
      votes[wanted.size() + i - twin->second] += text.size();
    } else {
      votes[wanted.size() + i - longest] += shared_text(text, probe);
    }
  }
  const auto best = std::max_element(votes.begin(), votes.end());
  return {best - votes.begin() - std::ssize(wanted), *best};
}

std::string describe_mismatch(const Document& document, const Hunk& hunk) {
  const Lines wanted = hunk.old_side();
  const Resemblance place = closest_place(document, wanted);
  const auto agrees = [&](std::ptrdiff_t offset) {
    const std::ptrdiff_t index = place.start + offset;
    return index >= 0 && index < std::ssize(document.lines()) &&
           loose_form(wanted[offset]) == loose_form(document.lines()[index].text);
  };
  std::ptrdiff_t differing = 0;
  while (differing + 1 < std::ssize(wanted) && (is_blank(wanted[differing]) || agrees(differing))) {
    ++differing;
  }
  std::string text = fmt::format("its old lines are not in the file; the first to differ is {}. ",
                                 quote(wanted[differing]));
  const Lines new_side = hunk.new_side();
  const bool adds_lines = std::ranges::count(hunk.lines, Mark::added, &HunkLine::mark) > 0;
  if (const std::vector<Match> done = document.find(new_side); adds_lines && !done.empty()) {
    text += fmt::format("Its new text is already there, at line {}, so it may not be needed. ",
                        shown_number(document, done.front().first));
  }
  if (place.shared_bytes > 0) text += show_lines_around(document, place.start + differing);
  return text + "Copy the context and the removed lines exactly from the current file.";
}

std::string describe_ambiguity(const Document& document, const std::vector<Match>& matches) {
  std::string numbers;
  for (std::size_t i = 0; i < std::min(matches.size(), kShownMatches); ++i) {
    numbers += fmt::format("{}{}", i > 0 ? ", " : "", shown_number(document, matches[i].first));
  }
  return fmt::format(
      "its old lines match {} places (lines {}{}). Add unchanged lines around the change until "
      "only one place matches.",
      matches.size(), numbers, matches.size() > kShownMatches ? " and more" : "");
}

}  // namespace autokernel::edit
