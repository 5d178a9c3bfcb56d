#include <algorithm>
#include <nlohmann/json.hpp>

#include "autokernel/report/report.hpp"
#include "autokernel/search/queue.hpp"
#include "autokernel/support/error.hpp"
#include "describe.hpp"
#include "setup.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

/// The run may be on another host of a shared file system, whence no event comes.
constexpr Seconds kLookAtFolder{0.2};

/// Null if the process that holds the run has taken the candidate meanwhile.
std::unique_ptr<RunWriter> wait_for_turn(const fs::path& folder, const std::string& ticket,
                                         Console& console) {
  for (bool is_first = true; is_queued(folder, ticket); is_first = false) {
    try {
      auto writer = std::make_unique<RunWriter>(folder);
      return is_queued(folder, ticket) ? std::move(writer) : nullptr;
    } catch (const RunInUse&) {
      if (is_first)
        console.print(
            "The run is live, so the candidate is queued. It stays queued if you press Ctrl-C.");
      console.show_stage("waiting for the run to judge it");
      sleep_unless_stopped(kLookAtFolder);
    }
  }
  return nullptr;
}

/// False if the run has no sound kernel to judge the candidate against, which has then been said.
bool judge_here(const Arguments& arguments, RunWriter& writer, const std::string& ticket,
                Console& console) {
  const Run& run = writer.run();
  const Target target = target_for(arguments, run);
  require_target_consent(arguments, target, device_for(arguments, run));
  const Crew crew = open_crew(target, arguments, device_for(arguments, run), console);
  const Observer observer{.notice = [&](const std::string& text) { console.print(text); }};
  const LiveReport report(run, observer.notice);
  Lab lab(writer, crew.workers, target, observer);
  if (!is_sound_baseline(lab.resume(), console)) return false;
  try {
    judge_candidate(lab, ticket);
  } catch (const Error&) {
    if (!run.best().is_retracted) throw;
    console.print(describe_progress(run));
  }
  return !run.best().is_retracted;
}

}  // namespace

ExitCode try_command(const Arguments& arguments) {
  Run run = open_run(arguments);
  require_host_code_consent(arguments, device_for(arguments, run));
  target_to_read(arguments, run);  // A live run would judge by its own copy without a word.
  // Queued first, since the candidate may be the run's own best/, which resuming restores.
  const std::string ticket = queue_candidate(run, arguments.file, arguments.base);

  Console console(arguments.json);
  if (const auto writer = wait_for_turn(run.folder, ticket, console)) {
    // A candidate that could not be judged cost nothing, and must not surprise the next run.
    const Finally withdraw([&] { withdraw_candidate(run.folder, ticket); });
    if (!judge_here(arguments, *writer, ticket, console)) return kNegativeVerdict;
  }
  console.show_stage("");

  const int was_best = run.best().id;
  run = read_run(run.folder).value_or(run);
  const auto experiment = std::ranges::find(run.experiments, ticket, &Experiment::ticket);
  if (experiment == run.experiments.end()) {
    throw Error("the candidate was deleted from {} before it was judged. Try it again.",
                pending_folder(run.folder, "").string());
  }
  if (arguments.json) {
    print_json(*experiment);
  } else {
    console.print(fmt::format("Experiment {}: {}\n{}", experiment->id,
                              to_string(experiment->status), describe_outcome(*experiment)));
    console.print(describe_progress(run));
  }
  return experiment->status == Status::kept && !run.at(was_best).is_retracted ? kSuccess
                                                                              : kNegativeVerdict;
}

}  // namespace autokernel
