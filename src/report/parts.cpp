#include "parts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "autokernel/support/text.hpp"

namespace autokernel::report {

std::string escaped(std::string_view text) {
  const bool is_plain =
      std::ranges::all_of(text, [](char c) { return (c >= ' ' && c <= '~') || c == '\n'; });
  // Diffs make up most of a page, and nearly all are plain ASCII.
  const std::string cleaned = is_plain ? "" : printable(text);
  if (!is_plain) text = cleaned;

  std::string html;
  html.reserve(text.size() + text.size() / 8);
  for (const char c : text) {
    if (c == '&') {
      html += "&amp;";
    } else if (c == '<') {
      html += "&lt;";
    } else if (c == '>') {
      html += "&gt;";
    } else if (c == '"') {
      html += "&quot;";
    } else {
      html += c;
    }
  }
  return html;
}

std::string escaped_line(std::string_view text, std::size_t limit_bytes) {
  return escaped(shorten(single_line(text), limit_bytes));
}

std::string factor(double value) {
  const int decimals = value >= 100 ? 0 : value >= 10 ? 1 : value >= 2 ? 2 : 3;
  return fmt::format("{:.{}f}×", value, decimals);
}

std::string_view tone(Status status) {
  if (status == Status::kept) return "kept";
  if (status == Status::not_faster || status == Status::unconfirmed) return "slower";
  return status == Status::baseline || status == Status::duplicate ? "plain" : "failed";
}

std::vector<const Experiment*> kept_by_gain(const Run& run) {
  std::vector<const Experiment*> kept;
  for (const Experiment& experiment : run.experiments) {
    if (experiment.status == Status::kept) kept.push_back(&experiment);
  }
  std::ranges::stable_sort(kept, std::greater(), &Experiment::last_speedup);
  return kept;
}

}  // namespace autokernel::report
