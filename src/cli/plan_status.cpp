#include "plan_status.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "autokernel/store/archive.hpp"
#include "autokernel/support/json.hpp"
#include "autokernel/support/text.hpp"
#include "describe.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

constexpr std::string_view kPartFormat = "  {:<24} {:>7} {:>7} {:>9} {:<16} {:>9} {:>9}\n";

std::string part_row(const PlanRun& whole, std::size_t index) {
  const PlanTarget& entry = whole.plan.targets[index];
  const Run* run = whole.runs[index].get();
  const PartGain gain = gain_of_part(whole, index);
  const auto percent = [](double share) { return fmt::format("{:.1f}%", 100 * share); };
  return fmt::format(
      kPartFormat, entry.name, percent(entry.share), percent(entry.share - gain.saved),
      gain.rival == PartGain::Rival::none ? "" : fmt::format("{:.3f}x", gain.speedup),
      describe_rival(gain, run), run != nullptr ? describe_kept(*run) : "",
      run != nullptr ? describe_cost(run->total_usage()) : "");
}

nlohmann::json part_json(const PlanRun& whole, std::size_t index) {
  const PlanTarget& entry = whole.plan.targets[index];
  const Run* run = whole.runs[index].get();
  const PartGain gain = gain_of_part(whole, index);
  const bool is_compared = gain.rival != PartGain::Rival::none;
  return {{"name", entry.name},
          {"share", entry.share},
          {"share_now", entry.share - gain.saved},
          {"speedup", is_compared ? nlohmann::json(gain.speedup) : nullptr},
          {"over", is_compared ? nlohmann::json(to_string(gain.rival)) : nullptr},
          {"status", run != nullptr ? status_json(*run) : nullptr}};
}

}  // namespace

std::optional<PlanRun> open_plan_run(const Arguments& arguments) {
  if (!names_plan(arguments)) return std::nullopt;
  const fs::path folder = chosen_folder(arguments, arguments.device && arguments.device->is_cpu());
  for (const fs::path& place : {folder, chosen_folder(arguments, true)}) {
    if (is_plan(place)) return read_plan_run(plan_folder(place), read_plan(place));
  }
  throw Error("there has been no night over this plan in {}. Start one: {} run --target {}",
              folder.string(), shell_word(arguments.program), shell_word(arguments.target));
}

std::string describe_plan_progress(const PlanRun& whole) {
  const ModelGain gain = gain_of_model(whole);
  std::string text = fmt::format("Time      {}\n          {}\n", describe_model_gain(gain),
                                 describe_estimate(whole));
  if (gain.headroom) text += fmt::format("Headroom  {}\n", describe_headroom(gain.headroom));
  if (const std::string usage = describe_usage(account_usage(whole.account())); !usage.empty())
    text += fmt::format("Spent     {}\n", usage);
  text +=
      '\n' + fmt::format(kPartFormat, "target", "before", "now", "speed-up", "", "kept", "spent");
  for (std::size_t index = 0; index < whole.runs.size(); ++index) text += part_row(whole, index);
  return text;
}

ExitCode plan_status(const Arguments& arguments, const PlanRun& whole) {
  if (!arguments.json) {
    print_line(fmt::format("Run       {}\nModel     {}\n{}\nFor one target, give --run {}",
                           whole.folder.string(), single_line(whole.plan.model.summary),
                           describe_plan_progress(whole),
                           shell_word(whole.folder / whole.plan.targets.front().name)));
    return kSuccess;
  }
  const ModelGain gain = gain_of_model(whole);
  nlohmann::json json = {{"run", whole.folder.string()},
                         {"model", whole.plan.model.summary},
                         {"before_us", gain.before_us},
                         {"after_us", gain.after_us},
                         {"speedup", gain.speedup},
                         {"headroom", gain.headroom},
                         {"usage", account_usage(whole.account())}};
  for (std::size_t index = 0; index < whole.runs.size(); ++index)
    json["targets"].push_back(part_json(whole, index));
  print_json(json);
  return kSuccess;
}

}  // namespace autokernel
