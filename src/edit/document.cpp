#include "document.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include "autokernel/support/text.hpp"
#include "line_text.hpp"

namespace autokernel::edit {
namespace {

// Under a second of work, and room for a thousand hunks in a file of ten thousand lines.
constexpr std::size_t kWorkLimitLines = 40'000'000;
// Hashing a line costs about as much as visiting one per this many of its bytes.
constexpr std::size_t kBytesPerLineOfWork = 2;
constexpr std::size_t kLookaheadLines = 16;

/// How the file's indentation differs from the hunk's.
struct IndentShift {
  std::string quoted;
  std::string real;

  std::string apply(std::string_view line) const {
    if (is_blank(line) || !consume(line, quoted)) return std::string(line);
    return real + std::string(line);
  }
};

IndentShift indent_shift(const HunkLine& line, std::string_view real_line) {
  std::string_view quoted = indentation(line.text);
  std::string_view real = indentation(real_line);
  while (!quoted.empty() && !real.empty() && quoted.back() == real.back()) {
    quoted.remove_suffix(1);
    real.remove_suffix(1);
  }
  // One space short is a context line that lost its mark, and says nothing of the new lines.
  if (line.mark == Mark::kept && quoted.empty() && real == " ") return {};
  return {std::string(quoted), std::string(real)};
}

/// For each line of the hunk, its index in the file. Added lines have none, nor have blank lines
/// and comments that the file lacks.
using LinePlaces = std::vector<std::optional<std::size_t>>;

LinePlaces place_lines(const std::vector<SourceLine>& file, const Match& match, const Hunk& hunk) {
  LinePlaces places(hunk.lines.size());
  std::size_t next = match.first;
  for (std::size_t i = 0; i < hunk.lines.size(); ++i) {
    if (hunk.lines[i].mark == Mark::added) continue;
    const SourceLine line(hunk.lines[i].text);
    if (!line.is_skipped(match.level)) {
      while (file[next].is_skipped(match.level)) ++next;
      places[i] = next++;
      continue;
    }
    const std::size_t end = std::min(file.size(), next + kLookaheadLines);
    for (std::size_t at = next; at < end && file[at].is_skipped(match.level); ++at) {
      if (file[at].loose_hash != line.loose_hash) continue;
      places[i] = at;
      next = at + 1;
      break;
    }
  }
  // Skipped lines at the hunk's start lie above the match.
  std::size_t above = match.first;
  for (auto i = std::ranges::find(places, above) - places.begin(); i-- > 0;) {
    if (above == 0 || hunk.lines[i].mark == Mark::added) continue;
    if (file[above - 1].loose_hash == SourceLine(hunk.lines[i].text).loose_hash)
      places[i] = --above;
  }
  return places;
}

/// Taken from a removed line if there is one, since those are copied with the most care.
IndentShift hunk_indent_shift(const std::vector<SourceLine>& file, const Hunk& hunk,
                              const LinePlaces& places) {
  for (const Mark mark : {Mark::removed, Mark::kept}) {
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (places[i] && hunk.lines[i].mark == mark && !file[*places[i]].is_blank) {
        return indent_shift(hunk.lines[i], file[*places[i]].text);
      }
    }
  }
  return {};
}

}  // namespace

void WorkLimit::spend(std::size_t lines) {
  spent_ += lines;
  if (spent_ > kWorkLimitLines) {
    throw Refusal("the edit has too many hunks for files of this size. Send the whole files.");
  }
}

SourceLine::SourceLine(std::string line) : text(std::move(line)) {
  const std::hash<std::string_view> hash;
  const std::string loose = loose_form(text);
  exact_hash = hash(std::string_view(text).substr(0, text.find_last_not_of(" \t") + 1));
  loose_hash = hash(loose);
  is_blank = loose.empty();
  is_comment = loose.starts_with("//");
}

bool SourceLine::is_skipped(Overlook level) const {
  return (is_blank && level >= Overlook::blank_lines) ||
         (is_comment && level >= Overlook::comment_lines);
}

std::size_t SourceLine::key(Overlook level) const {
  return level == Overlook::trailing_space ? exact_hash : loose_hash;
}

Document::Document(LineSpan lines, WorkLimit& work)
    : lines_(lines.begin(), lines.end()), work_(&work) {
  for (std::size_t i = 0; i < lines_.size(); ++i) lines_[i].number_before_reply = i + 1;
}

std::string Document::text() const {
  std::string text;
  for (const SourceLine& line : lines_) text.append(line.text).push_back('\n');
  return text;
}

void Document::begin_change() {
  spend(10 + lines_.size());
  for (std::size_t i = 0; i < lines_.size(); ++i) lines_[i].number_before_change = i + 1;
}

std::vector<Match> Document::find(LineSpan wanted) const {
  for (const std::string& line : wanted) spend(10 + line.size() / kBytesPerLineOfWork);
  const std::vector<SourceLine> lines(wanted.begin(), wanted.end());
  for (const Overlook level : {Overlook::trailing_space, Overlook::spacing, Overlook::blank_lines,
                               Overlook::comment_lines}) {
    std::vector<Match> matches = find_at_level(lines, level);
    if (!matches.empty()) return matches;
  }
  return {};
}

// Knuth-Morris-Pratt, so that repetitive files take linear time too.
std::vector<Match> Document::find_at_level(const std::vector<SourceLine>& wanted,
                                           Overlook level) const {
  spend(lines_.size());
  std::vector<std::size_t> keys;
  for (const SourceLine& line : wanted) {
    if (!line.is_skipped(level)) keys.push_back(line.key(level));
  }
  if (keys.empty()) return {};
  std::vector<std::size_t> border(keys.size() + 1);
  const auto extend = [&](std::size_t length, std::size_t key) {
    while (length > 0 && (length == keys.size() || keys[length] != key)) length = border[length];
    return keys[length] == key ? length + 1 : 0;
  };
  for (std::size_t i = 1; i < keys.size(); ++i) border[i + 1] = extend(border[i], keys[i]);

  std::vector<Match> matches;
  std::vector<std::size_t> compared;
  std::size_t length = 0;
  for (std::size_t i = 0; i < lines_.size(); ++i) {
    if (lines_[i].is_skipped(level)) continue;
    compared.push_back(i);
    length = extend(length, lines_[i].key(level));
    if (length == keys.size()) matches.push_back({compared[compared.size() - length], i, level});
  }
  return matches;
}

std::size_t Document::rewrite(const Match& match, const Hunk& hunk) {
  const LinePlaces places = place_lines(lines_, match, hunk);
  const IndentShift shift = hunk_indent_shift(lines_, hunk, places);
  spend(shift.real.size());
  std::size_t first = match.first;
  for (const auto& place : places) first = std::min(first, place.value_or(first));
  std::vector<SourceLine> result;
  std::size_t next = first;
  for (std::size_t i = 0; i < places.size(); ++i) {
    const HunkLine& line = hunk.lines[i];
    if (line.mark == Mark::added) {
      spend(shift.real.size());
      result.emplace_back(shift.apply(line.text));
    }
    if (!places[i]) continue;
    while (next < *places[i]) result.push_back(std::move(lines_[next++]));
    if (line.mark == Mark::kept) result.push_back(std::move(lines_[next]));
    ++next;
  }
  return splice(first, next, std::move(result));
}

std::size_t Document::insert(std::size_t index, LineSpan lines) {
  return splice(index, index, std::vector<SourceLine>(lines.begin(), lines.end()));
}

std::size_t Document::splice(std::size_t first, std::size_t end, std::vector<SourceLine> lines) {
  spend(2 * (lines_.size() - first));
  const auto gap = lines_.erase(lines_.begin() + first, lines_.begin() + end);
  lines_.insert(gap, std::make_move_iterator(lines.begin()), std::make_move_iterator(lines.end()));
  return first + lines.size();
}

}  // namespace autokernel::edit
