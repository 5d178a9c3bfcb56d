#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "autokernel/store/archive.hpp"
#include "autokernel/store/standing.hpp"
#include "autokernel/support/json.hpp"
#include "describe.hpp"
#include "plan_status.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kLatestRows = 10;

nlohmann::json pytorch_json(const Run& run) {
  if (!run.peers) return nullptr;
  nlohmann::json json = run.peers->times;
  const std::optional<Standing> standing = best_standing(run);
  json["standing"] = standing ? nlohmann::json(*standing) : nullptr;
  return json;
}

}  // namespace

nlohmann::json status_json(const Run& run) {
  std::map<std::string, int> counts;
  for (const Experiment& experiment : run.experiments) {
    ++counts[std::string(to_string(experiment.status))];
  }
  nlohmann::json json;
  json["run"] = run.folder.string();
  json["target"] = run.info.target;
  json["parameters"] = run.info.parameters;
  json["machine"] = run.since_baseline().front().machine;
  json["statuses"] = counts;
  json["last_id"] = run.experiments.back().id;
  const Experiment& best = run.best();
  json["best_id"] = best.leads() ? nlohmann::json(best.id) : nlohmann::json();
  json["score"] = best.leads() ? nlohmann::json(*best.score) : nlohmann::json();
  for (const SizeTiming& size : run.timings_since_start())
    json["best_us"][size.name] = *size.candidate_us;
  json["retracted_ids"] = nlohmann::json::array();
  for (const Experiment& experiment : run.experiments) {
    if (experiment.is_retracted) json["retracted_ids"].push_back(experiment.id);
  }
  json["gain"] = run.gain ? nlohmann::json(run.gain->run.speedup.value_or(1)) : nlohmann::json();
  json["headroom"] = headroom_of(run);
  json["peers"] = pytorch_json(run);
  json["usage"] = run.total_usage();
  return json;
}

ExitCode status_command(const Arguments& arguments) {
  if (const auto whole = open_plan_run(arguments)) return plan_status(arguments, *whole);
  const Run run = open_run(arguments);
  if (arguments.json) {
    print_json(status_json(run));
    return kSuccess;
  }
  print_line(
      fmt::format("Run       {} (from {}, last experiment at {})\nTarget    {}\nDevice    {}",
                  run.folder.string(), run.info.from, run.experiments.back().utc,
                  describe_target(run.info.target, run.info.parameters),
                  describe_machine(run.since_baseline().front().machine)));
  print_line(describe_progress(run));
  if (run.best().leads())
    print_line("\nThe best kernel\n" + describe_timings(run.timings_since_start(), "start"));
  print_line("\nThe latest experiments\n" + row_heading());
  const std::span all(run.experiments);
  for (const Experiment& experiment : all.last(std::min(kLatestRows, all.size()))) {
    print_line(describe_row(experiment));
  }
  return kSuccess;
}

}  // namespace autokernel
