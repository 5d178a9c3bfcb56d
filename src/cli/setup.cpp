#include "setup.hpp"

#include "autokernel/support/error.hpp"
#include "describe.hpp"

namespace autokernel {
namespace {

std::string target_name(const Arguments& arguments) {
  return arguments.target.empty() ? "gqa-attn" : arguments.target;
}

}  // namespace

Target chosen_target(const Arguments& arguments) {
  return load_target(target_name(arguments), arguments.parameters);
}

fs::path chosen_folder(const Arguments& arguments, bool is_cpu) {
  if (!arguments.run.empty()) return arguments.run;
  return fs::path("results") / (target_name(arguments) + (is_cpu ? "-rehearsal" : ""));
}

Run open_run(const Arguments& arguments) {
  const fs::path folder = chosen_folder(arguments, arguments.device && arguments.device->is_cpu());
  std::optional<Run> run = read_run(folder);
  if (!run && !arguments.device) run = read_run(chosen_folder(arguments, true));
  if (!run) {
    chosen_target(arguments);  // A misspelt target is the likelier cause.
    throw Error(
        "there is no run in {}. Name one with --run, or start one: {} run --experiments 0{}",
        folder.string(), arguments.program,
        arguments.run.empty() ? "" : " --run " + shell_word(arguments.run));
  }
  require_agreement(arguments, *run);
  return std::move(*run);
}

void require_agreement(const Arguments& arguments, const Run& run) {
  const auto contradiction = [&](const std::string& flag, const std::string& fact) {
    return Error(
        "{} contradicts the run in {}, which is {}. Leave the flag out, or start a new "
        "run with --run DIR.",
        flag, run.folder.string(), fact);
  };
  const RunInfo& info = run.info;
  const std::string own_target = "for " + describe_target(info.target, info.parameters);
  if (!arguments.target.empty() && arguments.target != info.target) {
    throw contradiction("--target " + arguments.target, own_target);
  }
  for (const auto& [name, value] : arguments.parameters) {
    if (const auto own = info.parameters.find(name);
        own == info.parameters.end() || own->second != value) {
      const char* flag = arguments.model_config.empty() ? "--set" : "--model-config's";
      throw contradiction(fmt::format("{} {}={}", flag, name, value), own_target);
    }
  }
  if (arguments.device && arguments.device->is_cpu() != info.machine.is_cpu) {
    throw contradiction("--device", info.machine.is_cpu ? "a CPU rehearsal" : "a GPU's");
  }
}

DeviceId device_for(const Arguments& arguments, const Run& run) {
  return arguments.device.value_or(DeviceId{run.info.machine.is_cpu ? DeviceId::kCpu : 0});
}

void require_host_code_consent(const Arguments& arguments, DeviceId device) {
  if (!device.is_cpu() || arguments.allow_host_code) return;
  throw Error(
      "on the CPU device, code from a model or a diff runs natively, with your rights. Pass "
      "--allow-host-code to accept that, or use a GPU.");
}

std::unique_ptr<Judge> open_judge(const Target& target, DeviceId device, Console& console) {
  const auto on_stage = [&console](const std::string& stage) { console.show_stage(stage); };
  return make_judge(target, {.device = device, .on_stage = on_stage});
}

Observer console_observer(Console& console) {
  return {.stage = [&console](const std::string& stage) { console.show_stage(stage); },
          .notice = [&console](const std::string& text) { console.print(text); },
          .recorded =
              [&console](const Experiment& experiment) {
                if (experiment.leads()) console.show_score(*experiment.score);
                console.print(describe_row(experiment));
              },
          .spent = [&console](double usd) { console.show_spend(usd); }};
}

ExitCode report_failed_baseline(const Verdict& verdict, Console& console) {
  console.print(fmt::format(
      "The baseline kernel is rejected on this machine as {}.\n{}Start a new run from a kernel "
      "that passes `check`, such as --from naive.",
      to_string(verdict.outcome), describe_verdict(verdict)));
  return kNegativeVerdict;
}

}  // namespace autokernel
