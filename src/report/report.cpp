#include "autokernel/report/report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "autokernel/store/archive.hpp"
#include "autokernel/store/standing.hpp"
#include "parts.hpp"

namespace autokernel {
namespace report {
namespace {

constexpr std::size_t kTopSteps = 8;

std::string headline(const Run& run) {
  double seconds = 0;
  std::size_t tried = 0;
  for (const Experiment& experiment : run.experiments) {
    seconds += experiment.seconds;
    tried += experiment.status == Status::baseline ? 0 : 1;
  }
  std::string html = run.gain ? tile(factor(run.gain->run.speedup.value_or(1)),
                                     "the starting kernel's speed, measured afresh")
                              : tile(factor(run.best().score.value_or(1)),
                                     "the starting kernel's speed, by the score");
  if (!run.best().leads()) html = tile("None", "of the kernels passes");
  if (const std::optional<Standing> standing = best_standing(run)) {
    html = tile(factor(standing->ratio),
                escaped_line(fmt::format("the speed of {}: {}", describe_peers(*standing),
                                         describe_advice(*standing))),
                standing->ratio < kLeastWin) +
           html;
  }
  if (const auto wrong = std::ranges::count(run.experiments, true, &Experiment::is_retracted))
    html += tile(std::to_string(wrong), "retracted, as a later check found the kernel wrong");
  html += headroom_tile(headroom_of(run));
  html += tile(fmt::format("{} of {}", kept_by_gain(run).size(), tried), "experiments kept");
  html += tile(describe_duration(seconds), "of the model's and the harness's time");
  return tiles(html + cost_tile(run.total_usage()));
}

std::string microseconds(const std::optional<double>& us) {
  return us ? fmt::format("{:.{}f}", *us, *us >= 1000 ? 0 : 1) : "";
}

std::string peer_table(const Run& run) {
  if (!run.peers) return "";
  std::string html;
  if (const std::optional<Standing> standing = best_standing(run)) {
    html =
        R"(<table><tr><th>Size<th>Speed-up<th>Use<th>Ours, µs<th>PyTorch, µs<th class="wide">With)";
    for (const SizeStanding& size : standing->sizes) {
      html += fmt::format(
          "\n"
          R"(<tr><td>{}{}<td>{}<td class="{}">{}<td>{}<td>{}<td class="wide">{})",
          escaped_line(size.name), size.scored ? "" : " (unscored)", factor(size.ratio()),
          size.wins() ? "kept" : "slower", size.wins() ? "ours" : "PyTorch", microseconds(size.us),
          microseconds(size.peer_us), escaped_line(size.peer));
    }
    html += fmt::format(R"(</table><p class="facts">PyTorch {}, timed at {}.</p>)",
                        escaped_line(run.peers->times.pytorch), escaped_line(run.peers->utc));
  }
  for (const std::string& failure : run.peers->times.failures) {
    html += fmt::format(R"(<p class="failed">Not timed: {}</p>)", escaped_line(failure));
  }
  return html;
}

std::string budget_line(const Run& run) {
  const std::optional<AccuracyBudget> budget = budget_of(run);
  return budget ? fmt::format("<p>{}.</p>", describe_budget(*budget, best_error(run))) : "";
}

std::string size_table(const Run& run) {
  const std::vector<SizeTiming> sizes = run.timings_since_start();
  const bool has_limits = std::ranges::any_of(
      sizes, [](const SizeTiming& size) { return size.share_of_limit.has_value(); });
  std::string html =
      R"(<table><tr><th>Size<th class="wide">Start, µs<th>Best, µs<th>Speed-up<th class="wide">Rate)";
  if (has_limits) html += "<th>Of the GPU's limit";
  for (const SizeTiming& size : sizes) {
    const std::optional<double> speedup = size_speedup(size);
    html += fmt::format(
        "\n"
        R"(<tr><td>{}<td class="wide">{}<td>{}<td>{}<td class="wide">{})",
        escaped_line(size.name), microseconds(size.parent_us), microseconds(size.candidate_us),
        speedup ? factor(*speedup) : "", describe_rate(size));
    if (const auto share = size.share_of_limit)
      html += fmt::format("<td>{:.0f}%{}", 100 * *share, bar(*share));
  }
  return html + "</table>";
}

std::string top_steps(const Run& run) {
  std::vector<const Experiment*> steps = kept_by_gain(run);
  if (steps.empty()) return "";
  steps.resize(std::min(steps.size(), kTopSteps));
  const double largest = std::log(steps.front()->last_speedup().value_or(1));
  std::string rows;
  for (const Experiment* step : steps) {
    const double speedup = step->last_speedup().value_or(1);
    rows += fmt::format(R"(<li><b>{0}</b>{1}<span><a href="#e{2}">{2}</a> {3}</span>)",
                        factor(speedup), bar(largest > 0 ? std::log(speedup) / largest : 0),
                        step->id, escaped_line(step->hypothesis, 240));
  }
  return "<ol class=\"steps\">" + rows + "</ol>";
}

std::string usage_table(const Run& run) {
  std::map<std::string, Usage> by_model = {{"helper model", run.digest.usage}};
  for (const Experiment& experiment : run.experiments)
    by_model[experiment.model] += experiment.usage;
  const auto count = [](const std::optional<std::int64_t>& tokens) {
    return tokens ? std::to_string(*tokens) : "";
  };
  std::string rows;
  for (const auto& [model, usage] : by_model) {
    if (!usage.output_tokens && !usage.cost_usd) continue;
    rows += fmt::format("<tr><td>{}<td>{}<td>{}<td>{}<td>{}<td>{}\n", escaped_line(model),
                        count(usage.input_tokens), count(usage.cache_read_tokens),
                        count(usage.cache_write_tokens), count(usage.output_tokens),
                        usage.cost_usd ? describe_cost(usage) : "unknown");
  }
  if (rows.empty()) return "<p>No tokens were reported.</p>";
  return "<table><tr><th>Model<th>Input<th>Cache read<th>Cache write<th>Output<th>Cost\n" + rows +
         "</table>";
}

std::string page_head(const Run& run) {
  return page_start(escaped_line(run.info.target)) +
         fmt::format(R"(<h1>{0} <small>from {1}</small></h1>
<p class="facts">{2}<br>{3}; last experiment at {4}</p>
)",
                     escaped_line(run.info.target), escaped_line(run.info.from),
                     escaped_line(describe_machine(run.since_baseline().front().machine)),
                     escaped_line(describe_target(run.info.target, run.info.parameters)),
                     escaped_line(run.experiments.back().utc));
}

}  // namespace
}  // namespace report

std::string report_page(const Run& run) {
  using namespace report;
  return page_head(run) + headline(run) + section("Beside PyTorch", peer_table(run)) +
         section("Accuracy budget", budget_line(run)) +
         section("Score over experiments", score_chart(run)) +
         section("The best kernel at each size", size_table(run)) +
         section("What helped most", top_steps(run)) +
         section("Tokens and cost", usage_table(run)) +
         section("Every experiment", attempt_list(run));
}

}  // namespace autokernel
