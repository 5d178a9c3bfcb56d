#include "autokernel/harness/shipped.hpp"
#include "autokernel/loop/knobs.hpp"
#include "autokernel/loop/lineage.hpp"
#include "autokernel/support/error.hpp"
#include "describe.hpp"
#include "run_plan.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

/// A run folder gets shared, so it records a folder's name without the path to it.
std::string starting_kernel_name(const RunPlan& plan, const Machine& machine) {
  if (plan.from == "best") return best_shipped_kernel(plan.target.name, machine);
  return (fs::absolute(plan.from) / "").lexically_normal().parent_path().filename();
}

void require_same_start(const RunPlan& plan, const Run& run) {
  const bool is_same_name =
      !fs::is_directory(plan.from) && starting_kernel_name(plan, run.info.machine) == run.info.from;
  if (is_same_name || hash_tree(find_kernel(plan.target.name, plan.from, run.info.machine)) ==
                          run.experiments.front().source_hash) {
    return;
  }
  throw Error(
      "--from {} contradicts the run in {}, which started from another kernel ({}). Leave the "
      "flag out to resume, or start a new run with --run DIR.",
      plan.from, run.folder.string(), run.info.from);
}

std::string describe_limits(const RunPlan& plan) {
  const Limits& limits = plan.limits;
  std::string text =
      fmt::format("{} h, {}", limits.hours, describe_count(limits.experiments, "experiment"));
  if (!plan.provider) return text;
  return fmt::format("{}, {}, {} per experiment", text,
                     limits.budget_usd ? fmt::format("${}", *limits.budget_usd)
                                       : "no dollar limit (the cost is unknown)",
                     describe_count(limits.repairs, "repair"));
}

std::string describe_plan(const RunPlan& plan, const RunWriter& writer, const Machine& machine) {
  return fmt::format(
      "{}Run       {} ({})\nTarget    {}\nDevice    {}\nProvider  {}\nLimits    {}\n\n{}",
      plan.is_fallback ? "No NVIDIA GPU was found, so this is a short rehearsal on the CPU.\n"
                         "It runs the real checks and the real loop at small sizes.\n\n"
                       : "",
      plan.folder.string(),
      writer.has_started()
          ? fmt::format("resumed after experiment {}", writer.run().experiments.back().id)
          : "new, from " + starting_kernel_name(plan, machine),
      describe_target(plan.target.name, plan.target.parameters), describe_machine(machine),
      plan.provider ? fmt::format("{}, model {}", plan.provider_name, plan.provider->model())
                    : "sweep (tunes the kernel's knobs; no model, no cost)",
      describe_limits(plan), row_heading());
}

std::string describe_ending(Ending ending) {
  switch (ending) {
    case Ending::hours:
      return "the time is up (--hours)";
    case Ending::experiments:
      return "this call's experiments are done (--experiments)";
    case Ending::budget:
      return "the budget is spent (--budget-usd)";
    case Ending::out_of_replies:
      return "there are no more replies";
    case Ending::out_of_knob_values:
      return "a full round of the knobs brought no gain";
    case Ending::model_failures:
      return fmt::format(
          "{} replies in a row were refused or failed. Mend the cause given above, or choose "
          "another --model",
          kModelFailuresInARow);
    case Ending::interrupted:
      break;
  }
  return "interrupted; the same command resumes the run";
}

std::string describe_night(const Arguments& arguments, const Run& run, Ending ending) {
  const int best = run.best().id;
  const bool needs_consent = run.info.machine.is_cpu && holds_model_code(run, best);
  return fmt::format("\nStopped   {}\n{}Replay    {} replay {} --run {}{}", describe_ending(ending),
                     describe_progress(run), shell_word(arguments.program), best,
                     shell_word(run.folder), needs_consent ? " --allow-host-code" : "");
}

}  // namespace

ExitCode run_command(const Arguments& arguments) {
  const RunPlan plan = plan_run(arguments);
  Console console;
  const std::unique_ptr<Judge> judge = open_judge(plan.target, plan.device, console);
  RunWriter writer(plan.folder);
  const Run& run = writer.run();
  if (writer.has_started() && !arguments.from.empty()) require_same_start(plan, run);
  const SourceTree kernel = writer.has_started()
                                ? rebuild_kernel(run, run.best().id)
                                : find_kernel(plan.target.name, plan.from, judge->machine());
  if (!plan.provider && plan.limits.experiments > 0) require_knobs(kernel);

  console.print(describe_plan(plan, writer, judge->machine()));
  Lab lab(writer, *judge, plan.target, console_observer(console));
  if (writer.has_started()) console.show_score(*run.best().score);
  const Verdict baseline = writer.has_started()
                               ? lab.resume()
                               : lab.start(kernel, starting_kernel_name(plan, judge->machine()));
  if (baseline.outcome != Outcome::passed) return report_failed_baseline(baseline, console);

  try {
    const Ending ending =
        plan.provider ? search_with_model(lab, *plan.provider, plan.provider_name, plan.limits)
                      : search_knobs(lab, plan.limits);
    console.print(describe_night(arguments, run, ending));
    return ending == Ending::model_failures ? kUsageOrEnvironment : kSuccess;
  } catch (const Error& error) {
    console.print('\n' + describe_progress(run));
    const fs::path pending = pending_folder(run.folder, "").parent_path();
    throw Error("{}\nNothing is lost: the same command resumes the run.{}", error.what(),
                fs::exists(pending)
                    ? fmt::format(" It takes up the replies in {}, unless you delete that folder.",
                                  pending.string())
                    : "");
  }
}

}  // namespace autokernel
