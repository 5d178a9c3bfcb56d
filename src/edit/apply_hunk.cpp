#include "apply_hunk.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <unordered_set>
#include <utility>

#include "autokernel/support/text.hpp"
#include "line_text.hpp"
#include "mismatch.hpp"

namespace autokernel::edit {
namespace {

constexpr int kJumpLimit = 16;
// A line number that is a little off still points at a match if no other is anywhere near.
constexpr std::size_t kNearLines = 5;
constexpr std::size_t kFarLines = 30;

/// Keeps the matches that pass, unless none does.
template <typename Predicate>
void prefer(std::vector<Match>& matches, Predicate passes) {
  if (std::ranges::any_of(matches, passes)) {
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

/// The index of the only line that the hunk's anchor quotes.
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

/// The match that the hunk unmistakably means, given where the hunk before it ended.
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

// Other readings of a hunk that does not fit as written. Each is empty where it does not apply.

bool is_word_byte(char byte) {
  return std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '_';
}

/// "size = 1" is not part of "tile_size = 16".
bool splits_word(std::string_view text, std::size_t at) {
  return at > 0 && at < text.size() && is_word_byte(text[at - 1]) && is_word_byte(text[at]);
}

Hunk piece_of(const Hunk& hunk, std::size_t first, std::size_t end) {
  Hunk piece{.lines = {hunk.lines.begin() + first, hunk.lines.begin() + end},
             .follows_previous = first > 0 || hunk.follows_previous};
  if (first == 0) {
    piece.line_number = hunk.line_number;
    piece.anchor = hunk.anchor;
  }
  return piece;
}

std::optional<Hunk> without_line_numbers(const Hunk& hunk) {
  if (!all_have_line_numbers(hunk.old_side())) return std::nullopt;
  Hunk result = hunk;
  for (HunkLine& line : result.lines) {
    line.text = std::string(after_line_number(line.text).value_or(line.text));
  }
  return result;
}

std::optional<Hunk> without_html_entities(const Hunk& hunk) {
  const std::string old_text = join_lines(hunk.old_side());
  if (unescape_html(old_text) == old_text) return std::nullopt;
  Hunk result = hunk;
  for (HunkLine& line : result.lines) line.text = unescape_html(line.text);
  return result;
}

/// Widens a SEARCH for part of a line to that line. Throws Refusal if it occurs twice.
std::optional<Hunk> widened_to_line(const Hunk& hunk, const Document& document) {
  const Lines old_side = hunk.old_side();
  if (!hunk.is_search_block || old_side.size() != 1) return std::nullopt;
  const std::string_view part = trim(old_side.front());
  std::vector<Match> matches;
  std::size_t column = 0;
  for (std::size_t i = 0; i < document.lines().size(); ++i) {
    const std::string& text = document.lines()[i].text;
    if (document.lines()[i].is_comment || text.size() < part.size()) continue;
    document.spend((text.size() - part.size() + 1) * (1 + part.size() / 64));
    for (auto at = text.find(part); at != text.npos; at = text.find(part, at + 1)) {
      if (splits_word(text, at) || splits_word(text, at + part.size())) continue;
      matches.push_back({i, i});
      column = at;
    }
  }
  if (matches.empty()) return std::nullopt;
  if (matches.size() > 1) throw Refusal("{}", describe_ambiguity(document, matches));

  const std::string& real = document.lines()[matches.front().first].text;
  const std::string changed =
      std::string(real).replace(column, part.size(), trim(join_lines(hunk.new_side())));
  Hunk result{.lines = {{Mark::removed, real}}};
  for (std::string& line : split_lines(changed))
    result.lines.push_back({Mark::added, std::move(line)});
  return result;
}

/// Marks as added the context that adjoins added lines and is nowhere in the file.
std::optional<Hunk> with_missing_plus_signs(const Hunk& hunk, const Document& document) {
  if (hunk.is_search_block) return std::nullopt;
  document.spend(4 * document.lines().size());
  std::unordered_set<std::size_t> in_file;
  for (const SourceLine& line : document.lines()) in_file.insert(line.loose_hash);
  const auto is_real_code = [&](const HunkLine& line) {
    const SourceLine source(line.text);
    return line.mark != Mark::added && !source.is_skipped(Overlook::comment_lines) &&
           in_file.contains(source.loose_hash);
  };
  // Real lines on both sides prove, by adjoining in the file, that none was merely misquoted.
  Hunk result = hunk;
  const auto first = std::find_if(result.lines.begin(), result.lines.end(), is_real_code);
  const auto end = std::find_if(result.lines.rbegin(), result.lines.rend(), is_real_code).base();
  bool is_repaired = false;
  for (auto line = first; line < end; ++line) {
    if (line->mark != Mark::kept || in_file.contains(SourceLine(line->text).loose_hash)) continue;
    if (line[-1].mark != Mark::added && line[1].mark != Mark::added) return std::nullopt;
    line->mark = Mark::added;
    is_repaired = true;
  }
  return is_repaired ? std::optional(result) : std::nullopt;
}

/// The pieces between context lines such as "...".
std::vector<Hunk> split_at_ellipses(const Hunk& hunk) {
  std::vector<Hunk> pieces;
  std::size_t first = 0;
  for (std::size_t i = 0; i < hunk.lines.size(); ++i) {
    if (hunk.lines[i].mark != Mark::kept || !is_placeholder(hunk.lines[i].text)) continue;
    pieces.push_back(piece_of(hunk, first, i));
    first = i + 1;
  }
  if (first > 0) pieces.push_back(piece_of(hunk, first, hunk.lines.size()));
  return pieces;
}

/// The two pieces of a hunk that goes on at another place without a new "@@".
std::vector<Hunk> split_at_jump(const Hunk& hunk, const Document& document) {
  if (hunk.is_search_block) return {};
  // Bisect for the longest start of the hunk that the file holds.
  std::size_t fits = 0;
  for (std::size_t fails = hunk.lines.size(); fits + 1 < fails;) {
    const std::size_t middle = (fits + fails) / 2;
    const Lines start = piece_of(hunk, 0, middle).old_side();
    (start.empty() || !document.find(start).empty() ? fits : fails) = middle;
  }
  // A gap right after a change may be old code that its author forgot to remove.
  if (fits == 0 || hunk.lines[fits - 1].mark != Mark::kept) return {};
  Hunk rest = piece_of(hunk, fits, hunk.lines.size());
  if (!rest.has_change()) return {};
  return {piece_of(hunk, 0, fits), std::move(rest)};
}

std::size_t insert_without_context(Document& document, const Hunk& hunk) {
  if (document.lines().empty() || hunk.is_at_end) {
    return document.insert(document.lines().size(), hunk.new_side());
  }
  // After line numbers, an anchor names the enclosing function and not the line above.
  const std::optional<std::size_t> anchor = find_anchor(document, hunk);
  if (anchor && !hunk.line_number) return document.insert(*anchor + 1, hunk.new_side());
  throw Refusal(
      "it only adds lines, so nothing shows where they go. Put three unchanged lines of the file "
      "before and after them.");
}

std::optional<std::size_t> apply_as_written(Document& document, const std::optional<Hunk>& hunk,
                                            std::size_t previous_end) {
  if (!hunk) return std::nullopt;
  const Lines old_side = hunk->old_side();
  if (old_side.empty()) return insert_without_context(document, *hunk);
  const std::vector<Match> matches = document.find(old_side);
  if (matches.empty()) return std::nullopt;
  const std::optional<Match> match = choose_match(document, *hunk, matches, previous_end);
  if (match) return document.rewrite(*match, *hunk);
  if (!hunk->has_change()) return previous_end;
  throw Refusal("{}", describe_ambiguity(document, matches));
}

std::optional<std::size_t> apply_in_one_place(Document& document, const Hunk& hunk,
                                              std::size_t previous_end) {
  const auto attempt = [&](const std::optional<Hunk>& reading) {
    return apply_as_written(document, reading, previous_end);
  };
  std::optional<std::size_t> end = attempt(hunk);
  if (!end) end = attempt(without_line_numbers(hunk));
  if (!end) end = attempt(without_html_entities(hunk));
  if (!end) end = attempt(widened_to_line(hunk, document));
  return end;
}

std::optional<std::size_t> apply_piece(Document& document, const Hunk& hunk,
                                       std::size_t previous_end, int jumps_left) {
  const auto is_blank_context = [](const HunkLine& line) {
    return line.mark == Mark::kept && is_blank(line.text);
  };
  if (std::ranges::all_of(hunk.lines, is_blank_context)) return previous_end;
  if (const auto end = apply_in_one_place(document, hunk, previous_end)) return end;
  std::vector<Hunk> pieces = split_at_ellipses(hunk);
  if (pieces.empty()) {
    const std::optional<Hunk> repaired = with_missing_plus_signs(hunk, document);
    if (const auto end = apply_as_written(document, repaired, previous_end)) return end;
    if (jumps_left > 0) pieces = split_at_jump(hunk, document);
  }
  if (pieces.empty()) return std::nullopt;

  // On a copy, so that a failure is described against the file that the author saw.
  for (const SourceLine& line : document.lines()) document.spend(8 + line.text.size() / 64);
  Document trial = document;
  std::optional<std::size_t> end = previous_end;
  for (const Hunk& piece : pieces) {
    end = apply_piece(trial, piece, *end, jumps_left - 1);
    if (!end) return std::nullopt;
  }
  document = std::move(trial);
  return end;
}

}  // namespace

std::optional<std::size_t> apply_hunk(Document& document, const Hunk& hunk,
                                      std::size_t previous_end) {
  // Even a hunk that changes nothing must fit: it may be new code whose marks were forgotten.
  return apply_piece(document, hunk, previous_end, kJumpLimit);
}

}  // namespace autokernel::edit
