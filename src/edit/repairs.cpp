#include "repairs.hpp"

#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "autokernel/support/text.hpp"
#include "line_text.hpp"
#include "mismatch.hpp"

namespace autokernel::edit {
namespace {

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

}  // namespace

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

}  // namespace autokernel::edit
