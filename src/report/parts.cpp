#include "parts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "autokernel/support/text.hpp"

namespace autokernel::report {

std::string escaped(std::string_view text) {
  const std::string html = replace_all(printable(text), "&", "&amp;");
  return replace_all(replace_all(replace_all(html, "<", "&lt;"), ">", "&gt;"), "\"", "&quot;");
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
