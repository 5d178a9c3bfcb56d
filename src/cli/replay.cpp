#include <nlohmann/json.hpp>

#include "autokernel/lab/lineage.hpp"
#include "autokernel/support/error.hpp"
#include "describe.hpp"
#include "setup.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

/// A kernel that is no faster wins one timed run now and then, so those two are one finding.
bool repeats_record(const Experiment& recorded, Outcome measured) {
  const auto finding = [](Status status) {
    if (status == Status::unconfirmed) return Status::not_faster;
    return status == Status::baseline ? Status::kept : status;
  };
  return finding(recorded.status) == finding(status_of(measured));
}

/// The compiler alone can also find a violation or run out of time.
bool compiles_as_recorded(const Experiment& recorded, Outcome compiled) {
  if (compiled == Outcome::passed) return recorded.status != Status::compile_error;
  return status_of(compiled) == recorded.status;
}

ExitCode replay_compiles(const Arguments& arguments, const Run& run, const Target& target) {
  Console console(arguments.json);
  const JudgeOptions options = worker_options(arguments, {}).front();
  auto results = nlohmann::json::array();
  int differences = 0;
  for (const Experiment& experiment : run.experiments) {
    if (arguments.id ? experiment.id != *arguments.id : !experiment.has_diff()) continue;
    console.show_stage(fmt::format("compiling experiment {}", experiment.id));
    const Verdict verdict = compile_only(target, rebuild_kernel(run, experiment.id),
                                         experiment.machine.capability, options);
    const bool agrees = compiles_as_recorded(experiment, verdict.outcome);
    differences += agrees ? 0 : 1;
    results.push_back({{"id", experiment.id},
                       {"recorded", to_string(experiment.status)},
                       {"compiled", to_string(verdict.outcome)},
                       {"agrees", agrees}});
    console.print(fmt::format(
        "{:>4}  recorded {:<13}  hash verified, {}{}", experiment.id, to_string(experiment.status),
        verdict.outcome == Outcome::passed ? "compiles" : to_string(verdict.outcome),
        agrees ? "" : ", which differs from the record\n" + describe_verdict(verdict)));
  }
  console.show_stage("");
  console.print(fmt::format("{} of {} as recorded.", results.size() - differences,
                            describe_count(results.size(), "experiment")));
  if (arguments.json) print_json({{"agrees", differences == 0}, {"experiments", results}});
  return differences == 0 ? kSuccess : kNegativeVerdict;
}

std::string side_by_side(const Run& run, const Experiment& recorded, const Experiment& measured) {
  std::string table;
  const auto row = [&](std::string_view label, const auto& cell) {
    const std::string left = cell(recorded);
    const std::string right = cell(measured);
    if (left.empty() && right.empty()) return;
    table += fmt::format("  {:<24} {:>14} {:>14}\n", label, left, right);
  };
  row("", [&](const Experiment& side) { return &side == &recorded ? "recorded" : "measured"; });
  row("status", [](const Experiment& side) { return std::string(to_string(side.status)); });
  for (const std::size_t index : {0, 1}) {
    row(fmt::format("speed-up, run {}", index + 1), [&](const Experiment& side) {
      return side.speedup(index) ? fmt::format("{:.3f}x", *side.speedup(index)) : "";
    });
  }
  for (const std::string& size : run.info.sizes) {
    row(size + ", us", [&](const Experiment& side) {
      return side.timing(size) ? fmt::format("{:.2f}", *side.timing(size)->candidate_us) : "";
    });
  }
  return table;
}

Verdict judge_again(const Run& run, const Experiment& recorded, const SourceTree& kernel,
                    Judge& judge, Console& console) {
  if (recorded.status == Status::baseline) return judge.bench(kernel, random_seed(), false);
  std::set<std::string> judged;
  if (recorded.status == Status::duplicate) {
    judged = judged_code(std::span(run.experiments.data(), &recorded));
  }
  const SourceTree parent = rebuild_kernel(run, *recorded.parent);
  if (parent.empty()) return judge.bench(kernel, random_seed(), false);
  try {
    return judge.compare(kernel, parent, random_seed(), judged);
  } catch (const RivalFailure& failure) {
    const std::string card = run.since_baseline().front().machine.name;
    if (!retract_failed_rival(run.folder, card, judge, parent, failure, true)) throw;
    fall_back(run, judge, console);
    return {.outcome = Outcome::duplicate, .reason = "Its parent has proved wrong."};
  }
}

ExitCode replay_in_full(const Arguments& arguments, const Run& run, const Target& target) {
  if (!arguments.id) {
    throw Error("replay needs an experiment's id, such as {} for the best one, or --compile-only.",
                run.best().id);
  }
  const Experiment& recorded = run.at(*arguments.id);
  const SourceTree kernel = rebuild_kernel(run, recorded.id);
  const DeviceId device = device_for(arguments, run);
  require_target_consent(arguments, target, device);
  require_run_consent(arguments, run, recorded.id, device);
  if (!device.is_cpu() && !may_have_gpu(arguments)) {
    throw Error(
        "this run was made on a GPU, and none was found here. Reach one with --launcher, or pass "
        "--compile-only to rebuild and compile without one.");
  }

  Console console(arguments.json);
  const std::unique_ptr<Judge> judge =
      arguments.judge_factory(target, first_worker(arguments, device, console));
  recall_failures(*judge, run.folder);
  console.print(fmt::format(
      "Experiment {} is rebuilt and its hash verified.\nRecorded on {}\nMeasured on {}",
      recorded.id, describe_machine(recorded.machine), describe_machine(judge->machine())));
  const Verdict verdict = judge_again(run, recorded, kernel, *judge, console);
  const bool agrees = !recorded.is_retracted && repeats_record(recorded, verdict.outcome);
  Experiment measured{.status = status_of(verdict.outcome), .verdict = verdict};
  if (agrees && recorded.leads()) measured.status = recorded.status;

  console.show_stage("");
  if (arguments.json) {
    print_json({{"agrees", agrees},
                {"recorded", recorded},
                {"measured",
                 {{"status", to_string(measured.status)},
                  {"machine", judge->machine()},
                  {"verdict", verdict}}}});
  } else {
    console.print(side_by_side(run, recorded, measured));
    console.print(agrees ? "The record is confirmed."
                         : "The record is not confirmed. " + verdict.reason);
  }
  if (recorded.is_retracted) console.print(describe_retractions(run));
  fall_back_if_wrong(run, recorded.id, *judge, verdict, console);
  return agrees ? kSuccess : kNegativeVerdict;
}

}  // namespace

ExitCode replay_command(const Arguments& arguments) {
  const Run run = open_run(arguments);
  const Target target = target_for(arguments, run);
  if (arguments.id && run.at(*arguments.id).is_blank())
    throw Error("experiment {} has no kernel. Choose one that has a diff.", *arguments.id);
  return arguments.compile_only ? replay_compiles(arguments, run, target)
                                : replay_in_full(arguments, run, target);
}

}  // namespace autokernel
