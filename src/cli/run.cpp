#include "run.hpp"

#include <utility>

#include "autokernel/lab/lineage.hpp"
#include "autokernel/search/knobs.hpp"
#include "autokernel/store/archive.hpp"
#include "autokernel/store/standing.hpp"
#include "autokernel/support/error.hpp"
#include "describe.hpp"
#include "peers.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

std::string describe_limits(const RunPlan& plan) {
  const Limits& limits = plan.limits;
  std::string text =
      fmt::format("{} h, {}", limits.hours, describe_count(limits.experiments, "experiment"));
  if (!plan.provider) return text;
  return fmt::format(
      "{}, {}\nSearch    {} at a time; per experiment up to {}{}{} and {}", text,
      plan.provider->knows_cost() ? fmt::format("${}", limits.budget_usd.value())
                                  : "no dollar limit (the cost is unknown)",
      describe_count(limits.parallel, "request"),
      limits.allowance.turns > 0 ? describe_count(limits.allowance.turns, "turn") + " with tools, "
                                 : "",
      plan.provider->knows_cost() ? fmt::format("${}, ", limits.allowance.usd) : "",
      describe_count(limits.repairs, "repair"), describe_count(limits.tune, "knob trial"));
}

std::string describe_provider(const RunPlan& plan) {
  if (!plan.provider) return "sweep (tunes the kernel's knobs; no model, no cost)";
  const std::string server = plan.provider->describe();
  return fmt::format("{}, model {}{}{}{}", plan.provider_name, plan.provider->model(),
                     plan.helper ? ", helper " + plan.helper->model() : "",
                     server.empty() ? "" : "\n", server);
}

std::string describe_night(const NightCount& night) {
  const std::string estimate =
      night.estimated_usd > 0
          ? fmt::format(", of which ${:.2f} is an upper estimate", night.estimated_usd)
          : "";
  return describe_duration(night.seconds) +
         (night.usd > 0 ? fmt::format(" and ${:.2f}{}", night.usd, estimate) : "");
}

std::string describe_subject(const RunPlan& plan, const RunWriter& writer, const Crew& crew) {
  return fmt::format(
      "Run       {} ({})\nTarget    {}\nDevice    {}\n", plan.folder.string(),
      writer.has_started()
          ? fmt::format("resumed after experiment {}", writer.run().experiments.back().id)
          : "new, from " + starting_kernel_name(plan, crew.machine()),
      describe_target(plan.target.name, plan.target.parameters), describe_crew(crew));
}

std::string describe_ending(Ending ending) {
  switch (ending) {
    case Ending::hours:
      return "the time is up (--hours)";
    case Ending::experiments:
      return "this call's experiments are done (--experiments)";
    case Ending::budget:
      return "the budget pays for no further reply (--budget-usd)";
    case Ending::out_of_replies:
      return "there are no more replies";
    case Ending::out_of_knob_values:
      return "a full round of the knobs brought no gain";
    case Ending::model_failures:
      return fmt::format(
          "{} replies in a row were refused or failed. Mend the cause given above, or choose "
          "another --model",
          kModelFailuresInARow);
    case Ending::awaiting_replies:
      return "write each awaited reply beside its prompt, and run the same command again";
    case Ending::interrupted:
      break;
  }
  return "interrupted; the same command resumes the run";
}

std::string describe_next_steps(const Arguments& arguments, const RunPlan& plan, const Run& run) {
  if (!run.best().leads()) return "";
  const int best = run.best().id;
  const bool needs_consent =
      run.info.machine.is_cpu && (!is_vouched_for({}, run, best) || !plan.target.is_builtin);
  return fmt::format(
      "Report    {0}\nReplay    {1} replay {2} --run {3}{4}{5}\nExport    {1} export --run {3} "
      "--out exported{6}",
      report_path(run).string(), shell_word(arguments.program), best, shell_word(run.folder),
      needs_consent ? " --allow-host-code" : "",
      arguments.launchers.empty() ? ""
                                  : " --launcher " + shell_word(arguments.launchers.front().text),
      run.info.machine.is_cpu && plan.target.is_python() ? " --rehearsal --allow-host-code" : "");
}

/// The night's work is safe by now, so nothing that goes wrong here is more than a notice.
void measure_gain(Lab& lab, const Alarm& alarm) {
  std::optional<std::string> failure;
  try {
    failure = lab.measure_gain();
  } catch (const Error& error) {
    failure = error.what();
  } catch (const Stopped&) {
    failure = alarm.has_rung() ? "the time is up. `run --experiments 0` makes up for it."
                               : "interrupted.";
  }
  if (failure) lab.observer().notice("The gain was not measured afresh: " + *failure);
}

void measure_gains(const Agenda& agenda, const Limits& limits) {
  const Alarm alarm(time_outside_search(agenda.account, limits));
  for (const Agenda::Item& item : agenda.items) measure_gain(*item.lab, alarm);
}

ExitCode search(const Arguments& arguments, const RunPlan& plan, Lab& lab, Console& console) {
  const Run& run = lab.run();
  try {
    const Ending ending = spend_night(plan, lab, console);
    console.print(describe_progress(run) + describe_next_steps(arguments, plan, run));
    if (lab.has_lost_its_best()) return kNegativeVerdict;
    return ending == Ending::model_failures ? kUsageOrEnvironment : kSuccess;
  } catch (const Error& error) {
    console.print('\n' + describe_progress(run) + describe_next_steps(arguments, plan, run));
    if (run.best().is_retracted) {
      console.print(error.what());
      return kNegativeVerdict;
    }
    throw Error("{}\nNothing is lost: the same command resumes the run.{}", error.what(),
                pending_slots(run.folder, "").empty()
                    ? ""
                    : fmt::format(" It takes up the replies in {}, unless you delete that folder.",
                                  pending_folder(run.folder, "").string()));
  }
}

Observer observe(const RunPlan& plan, const Run& run, Console& console, LiveReport& report) {
  return {.notice = [&](const std::string& text) { console.print(text); },
          .recorded =
              [&](const Experiment& experiment) {
                if (experiment.leads()) console.show_score(*experiment.score);
                console.print(describe_row(experiment));
                show_standing(run, experiment, console);
                report.refresh();
              },
          .idle =
              [&, warning = LimitWarning()](int requests, double night_usd) mutable {
                show_waiting(plan, requests, night_usd, console);
                warning.give_if_due(headroom_of(run), console);
                report.refresh();
              }};
}

void require_knobs(const SourceTree& kernel) {
  if (kernel.empty()) {
    throw Error(
        "there is no kernel yet, and the sweep provider cannot write one. Set ANTHROPIC_API_KEY or "
        "OPENAI_API_KEY, choose a model with --provider, or give a kernel with --from.");
  }
  if (!find_knobs(kernel).empty()) return;
  throw Error(
      "the kernel has no knobs, so the sweep provider has nothing to try. Mark a constant like "
      "this: `constexpr int kTileKeys = 64;  // knob: 32 64 128`, or choose a model with "
      "--provider.");
}

/// False if the target or its kernel is rejected, which has then been said.
bool open_for_night(const Arguments& arguments, OpenRun& open, Console& console) {
  const RunPlan& plan = open.plan;
  if (plan.tests_target && !passes_self_test(arguments, plan, console)) return false;
  open.crew = open_crew(plan.target, arguments, plan.device, console);
  RunWriter& writer = open.writer.emplace(plan.folder);
  const Run& run = writer.run();
  const SourceTree kernel = writer.has_started() ? rebuild_kernel(run, run.best().id)
                                                 : starting_kernel(plan, open.crew.machine());
  if (!plan.provider && plan.limits.experiments > 0) require_knobs(kernel);

  console.print(describe_start(plan, run, describe_subject(plan, writer, open.crew)) + '\n' +
                row_heading());
  LiveReport& report =
      open.report.emplace(run, [&](const std::string& text) { console.print(text); });
  Lab& lab =
      open.lab.emplace(writer, open.crew.workers, plan.target, observe(plan, run, console, report));
  if (writer.has_started() && run.best().leads()) console.show_score(*run.best().score);
  return is_sound_baseline(take_up_run(plan, writer, lab), console);
}

}  // namespace

std::string describe_start(const RunPlan& plan, const Account& account,
                           const std::string& subject) {
  const NightCount night = read_night(account);
  return fmt::format(
      "{}{}Provider  {}\nLimits    {}\n{}",
      plan.is_fallback ? "No NVIDIA GPU was found, so this is a short rehearsal on the CPU.\n"
                         "It runs the real checks and the real loop at small sizes.\n\n"
                       : "",
      subject, describe_provider(plan), describe_limits(plan),
      night.is_under_way && plan.limits.experiments > 0
          ? fmt::format("Night     continues; it has used {}\n", describe_night(night))
          : "");
}

bool get_ready(std::optional<Seconds> time, RunPlan& plan, Console& console,
               const std::function<void()>& prepare) {
  const Stopwatch watch;
  std::optional<Alarm> alarm;
  if (time) alarm.emplace(*time);
  try {
    prepare();
  } catch (const Stopped&) {
    if (!alarm || !alarm->has_rung()) throw;
    console.print("Stopped   " + describe_ending(Ending::hours) + " before the search could begin");
    // Otherwise every later call would have as little time.
    const Account account(plan.folder, {});
    if (plan.limits.experiments > 0 && read_night(account).is_under_way) end_night(account);
    return false;
  }
  if (time) plan.limits.waited = watch.elapsed();
  return true;
}

Ending spend_night(const RunPlan& plan, const Agenda& agenda, Console& console) {
  const Ending ending =
      plan.provider
          ? search_with_model(
                agenda, {*plan.provider, plan.provider_name, plan.helper.get(), plan.settings_hash},
                plan.limits)
          : search_knobs(agenda, plan.limits);
  console.print("\nStopped   " + describe_ending(ending));
  const bool counts = plan.limits.experiments > 0;
  if (counts) console.print("Night     " + describe_night(read_night(agenda.account)));
  if (ending != Ending::interrupted && ending != Ending::model_failures &&
      ending != Ending::awaiting_replies) {
    measure_gains(agenda, plan.limits);
    // Only now, or a job that is requeued while it measures would get a second budget.
    if (counts && !stop_requested()) end_night(agenda.account);
  }
  return ending;
}

void show_waiting(const RunPlan& plan, int requests, double night_usd, Console& console) {
  if (night_usd > 0) console.show_spend(night_usd);
  const std::string count = requests > 1 ? fmt::format(" ({} requests)", requests) : "";
  if (requests > 0) console.show_stage("asking " + plan.provider->model() + count);
}

void LimitWarning::give_if_due(std::optional<double> headroom, Console& console) {
  if (is_near_limit(headroom) && !std::exchange(is_given_, true))
    console.print("Headroom  " + describe_headroom(headroom));
}

ExitCode run_command(const Arguments& arguments) {
  if (names_plan(arguments)) return run_model(arguments);
  RunPlan planned = plan_run(arguments);
  Console console;
  OpenRun open{std::move(planned)};
  RunPlan& plan = open.plan;
  bool is_sound = false;
  if (!get_ready(plan.time_to_get_ready, plan, console,
                 [&] { is_sound = open_for_night(arguments, open, console); })) {
    return kSuccess;
  }
  if (!is_sound) return kNegativeVerdict;
  time_peers(arguments, *open.lab, plan.limits, console);
  if (const auto standing = best_standing(open.lab->run())) console.show_ratio(standing->ratio);
  return search(arguments, plan, *open.lab, console);
}

}  // namespace autokernel
