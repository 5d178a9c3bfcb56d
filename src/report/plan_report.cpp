// The page of a night over a plan. Each target has its own page too.
#include <fmt/format.h>

#include <algorithm>

#include "autokernel/report/report.hpp"
#include "parts.hpp"

namespace autokernel {
namespace report {
namespace {

constexpr std::size_t kStepsOfEachTarget = 3;

std::string plan_headline(const PlanRun& whole) {
  const ModelGain gain = gain_of_model(whole);
  std::string html = tile(factor(gain.speedup), "the model's speed, estimated");
  if (gain.before_us) {
    html += tile(describe_step_time(*gain.before_us), "a step before") +
            tile(describe_step_time(gain.after_us.value()), "a step now, estimated");
  }
  return tiles(html + headroom_tile(gain.headroom) + cost_tile(account_usage(whole.account())));
}

std::string target_table(const PlanRun& whole) {
  std::string html =
      R"(<table><tr><th>Target<th>Before<th>Now<th>Speed-up<th class="wide">Kept<th class="wide">Spent)";
  for (std::size_t index = 0; index < whole.runs.size(); ++index) {
    const PlanTarget& entry = whole.plan.targets[index];
    const Run* run = whole.runs[index].get();
    const PartGain gain = gain_of_part(whole, index);
    const std::string name = escaped_line(entry.name);
    html += fmt::format(
        "\n"
        R"(<tr><td>{}<td>{:.1f}%{}<td>{:.1f}%{}<td>{} {}<td class="wide">{}<td class="wide">{})",
        run != nullptr ? fmt::format(R"(<a href="{0}/report.html">{0}</a>)", name) : name,
        100 * entry.share, bar(entry.share), 100 * (entry.share - gain.saved),
        bar(entry.share - gain.saved),
        gain.rival == PartGain::Rival::none ? "" : factor(gain.speedup), describe_rival(gain, run),
        run != nullptr ? describe_kept(*run) : "",
        run != nullptr ? describe_cost(run->total_usage()) : "");
  }
  return html + "</table>";
}

std::string steps_of_each_target(const PlanRun& whole) {
  std::string rows;
  for (std::size_t index = 0; index < whole.runs.size(); ++index) {
    if (!whole.runs[index]) continue;
    std::vector<const Experiment*> steps = kept_by_gain(*whole.runs[index]);
    steps.resize(std::min(steps.size(), kStepsOfEachTarget));
    for (const Experiment* step : steps) {
      rows +=
          fmt::format(R"(<li><b>{0}</b><a href="{1}/report.html#e{2}">{1} {2}</a><span>{3}</span>)",
                      step->last_speedup() ? factor(*step->last_speedup()) : "first",
                      escaped_line(whole.plan.targets[index].name), step->id,
                      escaped_line(step->hypothesis, 240));
    }
  }
  return rows.empty() ? "" : "<ol class=\"steps\">" + rows + "</ol>";
}

std::string untouched_list(const ModelPlan& plan) {
  std::string rows;
  for (const UntouchedPart& part : plan.untouched) {
    rows += fmt::format("<li><b>{:.1f}%</b>{}<span>{}: {}</span>", 100 * part.share,
                        bar(part.share), escaped_line(part.name), escaped_line(part.why));
  }
  return rows.empty() ? "" : "<ol class=\"steps\">" + rows + "</ol>";
}

}  // namespace
}  // namespace report

std::string report_page(const PlanRun& whole) {
  using namespace report;
  const std::string model = escaped_line(whole.plan.model.summary, 200);
  return page_start(model) +
         fmt::format("<h1>{}</h1>\n<p class=\"facts\">These figures are {}.</p>\n", model,
                     escaped_line(describe_estimate(whole))) +
         plan_headline(whole) +
         section("Shares of the unchanged model's step", target_table(whole)) +
         section("What helped most", steps_of_each_target(whole)) +
         section("Left alone", untouched_list(whole.plan));
}

}  // namespace autokernel
