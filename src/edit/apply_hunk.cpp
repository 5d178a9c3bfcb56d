#include "apply_hunk.hpp"

#include <algorithm>
#include <utility>

#include "line_text.hpp"
#include "mismatch.hpp"
#include "placement.hpp"
#include "repairs.hpp"

namespace autokernel::edit {
namespace {

constexpr int kJumpLimit = 16;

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
