#include "parts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "autokernel/store/archive.hpp"
#include "autokernel/support/embedded.hpp"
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

std::string page_start(const std::string& title) {
  return fmt::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}: autokernel report</title>
<style>
{1}</style>
)",
                     title, embedded_file("src/report/style/report.css"));
}

std::string tile(const std::string& value, const std::string& meaning, bool is_a_loss) {
  return fmt::format("<div{}><b>{}</b>{}</div>", is_a_loss ? R"( class="lost")" : "", value,
                     meaning);
}

std::string section(std::string_view title, const std::string& html) {
  return html.empty()
             ? ""
             : fmt::format("<section><h2>{}</h2>\n", title).append(html).append("</section>\n");
}

std::string bar(double share) {
  return fmt::format(R"(<span class="bar"><i style="width:{:.1f}%"></i></span>)",
                     100 * std::clamp(share, 0.0, 1.0));
}

std::string cost_tile(const Usage& usage) {
  if (!usage.cost_usd) return "";
  return tile(fmt::format("${:.2f}", *usage.cost_usd),
              usage.is_estimate ? "spent at most (estimated)" : "spent");
}

std::string headroom_tile(std::optional<double> headroom) {
  if (!headroom) return "";
  return tile(factor(*headroom), is_near_limit(headroom)
                                     ? "is left, so further spending is unlikely to pay"
                                     : "is left before the GPU's limit");
}

std::string tiles(const std::string& html) {
  return "<div class=\"tiles\">" + html + "</div>\n";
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
