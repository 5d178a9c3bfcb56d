#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "autokernel/support/text.hpp"
#include "describe.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

void print_field(std::string_view label, const std::string& text) {
  if (!text.empty()) print_line(fmt::format("{:<11} {}", label, single_line(text)));
}

}  // namespace

ExitCode show_command(const Arguments& arguments) {
  const Run run = open_run(arguments);
  const Experiment& experiment = run.at(arguments.id.value());
  const std::string diff = run.diff(experiment);
  const std::string conversation = run.conversation(experiment);
  if (arguments.json) {
    nlohmann::json json = experiment;
    json["diff"] = diff;
    json["conversation"] = conversation;
    print_json(json);
    return kSuccess;
  }

  print_field("Experiment", fmt::format("{}, {}", experiment.id, to_string(experiment.status)));
  if (experiment.parent) print_field("Parent", std::to_string(*experiment.parent));
  if (experiment.base)
    print_field("Written for", fmt::format("the kernel of experiment {}", *experiment.base));
  if (experiment.branch)
    print_field("Branch", fmt::format("continues experiment {}", *experiment.branch));
  if (experiment.score) print_field("Score", fmt::format("{:.3f}", *experiment.score));
  print_field("Recorded",
              fmt::format("{}, after {}", experiment.utc, describe_duration(experiment.seconds)));
  print_field("Device", describe_machine(experiment.machine));
  print_field("Model", experiment.model);
  print_field("Spent", describe_usage(experiment.usage));
  print_field("Hypothesis", experiment.hypothesis);
  print_field("Note", experiment.note);
  const std::vector<Attempt>& attempts = experiment.attempts;
  for (std::size_t index = 0; attempts.size() > 1 && index < attempts.size(); ++index) {
    print_field(fmt::format("Reply {}", index + 1),
                fmt::format("{}: {}", to_string(attempts[index].status), attempts[index].reason));
  }
  if (!conversation.empty()) print_line('\n' + printable(trim(conversation)));
  if (!diff.empty()) print_line('\n' + diff);
  print_line('\n' + describe_outcome(experiment));
  return kSuccess;
}

}  // namespace autokernel
