#include <nlohmann/json.hpp>

#include "autokernel/loop/conversation.hpp"
#include "autokernel/support/error.hpp"
#include "describe.hpp"
#include "setup.hpp"

namespace autokernel {

ExitCode try_command(const Arguments& arguments) {
  const Run run = open_run(arguments);
  // Read first, since the folder may be the run's own best/, which resuming restores.
  const bool is_folder = fs::is_directory(arguments.file);
  const SourceTree kernel = is_folder ? read_kernel_folder(arguments.file) : SourceTree{};
  const std::string reply = is_folder ? "" : read_reply(arguments.file);
  const DeviceId device = device_for(arguments, run);
  require_host_code_consent(arguments, device);

  RunWriter writer(run.folder);
  const Target target = load_target(run.info.target, run.info.parameters);
  Console console(arguments.json);
  const std::unique_ptr<Judge> judge = open_judge(target, device, console);
  Observer observer = console_observer(console);
  observer.recorded = [](const Experiment&) {};
  Lab lab(writer, *judge, target, observer);
  if (const Verdict baseline = lab.resume(); baseline.outcome != Outcome::passed) {
    return report_failed_baseline(baseline, console);
  }

  const Experiment& experiment =
      is_folder ? lab.try_kernel(kernel, "A kernel folder from the user.", "try")
                : try_reply(lab, reply);
  console.show_stage("");
  if (arguments.json) {
    print_json(experiment);
  } else {
    console.print(fmt::format(
        "Experiment {}: {}\n{}", experiment.id, to_string(experiment.status),
        experiment.verdict ? describe_verdict(*experiment.verdict) : experiment.reason));
    console.print(describe_progress(lab.run()));
  }
  return experiment.status == Status::kept ? kSuccess : kNegativeVerdict;
}

}  // namespace autokernel
