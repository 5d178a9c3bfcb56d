#include "checked_bundle.hpp"

#include <algorithm>
#include <memory>

#include "autokernel/judge/build.hpp"
#include "autokernel/lab/lineage.hpp"
#include "autokernel/lab/retraction.hpp"
#include "autokernel/oracle/python_process.hpp"
#include "autokernel/spec/shipped.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "autokernel/store/standing.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "describe.hpp"
#include "peers.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

constexpr int kOldestCapability = 80;

Bundle bundle_of_run(const Arguments& arguments, const Run& run,
                     const std::optional<Machine>& gpu) {
  const Machine& latest = run.since_baseline().front().machine;
  const Machine& machine = latest.is_cpu && gpu ? *gpu : latest;
  const Target target = target_for(arguments, run);
  // Even if nothing runs it here, the package will.
  if (target.is_python()) require_python_consent(target.python);
  return {.target = target,
          .kernel = rebuild_kernel(run, run.best().id),
          .origin = fmt::format("experiment {} of {}", run.best().id, run.folder.string()),
          .capability = arguments.capability.value_or(machine.capability)};
}

/// A shipped kernel such as sm90 is named after the oldest GPU that it runs on.
int least_capability(const Target& target, const std::string& kernel) {
  return std::max(target.kernels.contains(kernel) ? kernel_family(kernel) : 0, kOldestCapability);
}

Bundle bundle_of_kernel(const Arguments& arguments, const std::optional<Machine>& gpu) {
  const std::string& name = arguments.kernel;
  Bundle bundle{.target = chosen_target(arguments)};
  bundle.capability =
      arguments.capability.value_or(gpu ? gpu->capability : least_capability(bundle.target, name));
  const Machine wanted{.is_cpu = arguments.rehearsal,
                       .name = fmt::format("a GPU of --capability {}", bundle.capability),
                       .capability = bundle.capability};
  bundle.kernel = find_kernel(bundle.target, name, wanted);
  bundle.origin = name == "best" ? best_shipped_kernel(bundle.target, wanted) : name;
  return bundle;
}

/// Empty if the kernel is to be measured.
std::string why_not_measured(const Arguments& arguments, const std::optional<Machine>& gpu,
                             int capability) {
  if (arguments.skip_bench) return "--no-bench was given";
  if (arguments.rehearsal) return "--rehearsal was given";
  if (!gpu) return arguments.device ? "--device cpu was given" : "no NVIDIA GPU was found";
  if (gpu->capability == capability) return "";
  return fmt::format("the GPU at hand is sm_{}, not sm_{}", gpu->capability, capability);
}

/// On the CPU device, a kernel and its target run natively, with the user's rights.
bool may_run_natively(const Arguments& arguments, const Bundle& bundle, const Run* run) {
  if (arguments.allow_host_code) return true;
  const bool names_cpu = arguments.device && arguments.device->is_cpu();
  if (run != nullptr) {
    return (bundle.target.is_builtin || (names_cpu && target_folder_named(arguments.target))) &&
           is_vouched_for(arguments, *run, run->best().id);
  }
  return names_cpu || (bundle.target.is_builtin && bundle.target.kernels.contains(bundle.origin));
}

/// Its library runs the kernel natively, in the process that imports it.
void make_rehearsal(const Arguments& arguments, Bundle& bundle, const Run* run) {
  if (arguments.capability || (arguments.device && !arguments.device->is_cpu())) {
    throw Error("--rehearsal builds for the CPU device. Leave out --capability and --device.");
  }
  if (!may_run_natively(arguments, bundle, run)) {
    throw Error(
        "a rehearsal's library runs the kernel natively, with the rights of whoever imports it. "
        "Pass --allow-host-code to accept that.");
  }
  bundle.rehearsal = probe_machine({.device = {DeviceId::kCpu}});
  bundle.capability = bundle.rehearsal->capability;
}

/// Null, with the reason on the card, if the kernel cannot be checked there.
std::unique_ptr<Judge> open_cpu_judge(const Arguments& arguments, Bundle& bundle, const Run* run,
                                      Console& console) {
  const bool has_consent = may_run_natively(arguments, bundle, run);
  if (!has_consent && run != nullptr) {
    bundle.cpu_check = "not made without --allow-host-code; the kernel passed the run's checks";
    return nullptr;
  }
  const DeviceId cpu{DeviceId::kCpu};
  Machine machine;
  try {
    machine = probe_machine({.device = cpu});
  } catch (const Error& error) {
    bundle.cpu_check = "not made: " + single_line(error.what());
    return nullptr;
  }
  const Verdict built = build_kernel(bundle.target, bundle.kernel, machine, {}).verdict;
  if (built.outcome == Outcome::compile_error) {
    bundle.cpu_check = "not made, since the kernel needs a GPU";
    return nullptr;
  }
  if (has_consent) return open_judge(bundle.target, cpu, console);
  throw Error(
      "{}, so only the CPU device can check the kernel, and there its code runs natively, with "
      "your rights. Pass --allow-host-code to accept that, or --no-bench to export it unchecked.",
      bundle.why_not_measured);
}

/// A bench on the kernel's GPU, or else a check on the CPU device. Null if there is neither.
std::unique_ptr<Judge> choose_judge(const Arguments& arguments, Bundle& bundle, const Run* run,
                                    Console& console) {
  if (bundle.why_not_measured.empty()) {
    return open_judge(bundle.target, arguments.device.value_or(DeviceId{}), console);
  }
  if (!arguments.skip_bench) return open_cpu_judge(arguments, bundle, run, console);
  bundle.cpu_check = "not made";
  return nullptr;
}

Verdict judge_bundle(Judge& judge, Bundle& bundle) {
  const bool on_cpu = judge.machine().is_cpu;
  Verdict verdict = on_cpu ? judge.check(bundle.kernel, random_seed())
                           : judge.bench(bundle.kernel, random_seed(), false);
  if (on_cpu) {
    bundle.cpu_check = to_string(verdict.outcome);
  } else if (verdict.outcome == Outcome::passed && verdict.code_hash != bundle.code_hash) {
    return {.outcome = Outcome::violation,
            .reason = "Two builds gave different machine code. Do not use __TIME__ or __DATE__."};
  } else {
    bundle.measurement = {judge.machine(), verdict, utc_now()};
  }
  return verdict;
}

/// The export's own bench where it has one, else the run's figures if they are for such a card.
void find_standing(const Arguments& arguments, Bundle& bundle, const Run* run, Judge* judge,
                   Console& console) {
  if (!bundle.measurement) {
    if (run == nullptr) return;
    const Machine& machine = run->best().machine;
    if (machine.is_cpu == bundle.rehearsal.has_value() && machine.capability == bundle.capability)
      bundle.standing = best_standing(*run);
    return;
  }
  const Machine& machine = bundle.measurement->machine;
  PeerTimes times;
  if (run != nullptr && run->peers && run->peers->card == machine.name) times = run->peers->times;
  if ((times.timings.empty() || !times.failures.empty()) &&
      wants_peers(arguments, bundle.target, machine)) {
    try {
      times = judge->time_peers(kPeersTime);
    } catch (const Error& error) {
      times.failures = {fmt::format("PyTorch: {}", error.what())};
    }
    if (!times.failures.empty()) console.print(describe_peer_failures(times));
  }
  bundle.standing = compare_with_peers(bundle.measurement->verdict.runs.at(0).sizes, times);
}

}  // namespace

std::optional<Machine> gpu_for_export(const Arguments& arguments) {
  if (arguments.rehearsal) return std::nullopt;
  if (arguments.device ? arguments.device->is_cpu() : !has_gpu()) return std::nullopt;
  return probe_machine({.device = arguments.device.value_or(DeviceId{})});
}

std::string describe_device(const Bundle& bundle) {
  return bundle.rehearsal ? "the CPU device" : fmt::format("sm_{}", bundle.capability);
}

std::optional<Bundle> checked_bundle(const Arguments& arguments, const Run* run,
                                     const std::optional<Machine>& gpu, Console& console) {
  if (run != nullptr && !run->best().leads()) {
    console.print(describe_retractions(*run));
    return std::nullopt;
  }
  Bundle bundle = run ? bundle_of_run(arguments, *run, gpu) : bundle_of_kernel(arguments, gpu);
  bundle.name = arguments.name.empty() ? default_bundle_name(bundle.target) : arguments.name;
  if (arguments.name.empty()) require_exportable(bundle.name);
  if (arguments.rehearsal) make_rehearsal(arguments, bundle, run);
  bundle.why_not_measured = why_not_measured(arguments, gpu, bundle.capability);

  console.show_stage("compiling");
  Verdict verdict = compile_bundle(bundle);
  std::unique_ptr<Judge> judge;
  if (verdict.outcome == Outcome::passed) judge = choose_judge(arguments, bundle, run, console);
  if (judge && run) recall_failures(*judge, run->folder);
  if (judge) verdict = judge_bundle(*judge, bundle);
  console.show_stage("");
  if (verdict.outcome != Outcome::passed) {
    console.print(fmt::format(
        "{} is rejected {} as {}, so nothing was written.\n{}{}", bundle.origin,
        judge && judge->machine().is_cpu ? "on the CPU device" : "for " + describe_device(bundle),
        to_string(verdict.outcome), describe_verdict(verdict),
        verdict.outcome == Outcome::compile_error
            ? "If it is meant for another GPU, say so with --capability, such as 90."
            : ""));
    if (judge && run) fall_back_if_wrong(*run, run->best().id, *judge, verdict, console);
    return std::nullopt;
  }
  if (run != nullptr) bundle.worst_error = best_error(*run);
  bundle.worst_error = std::max(bundle.worst_error, verdict.worst_error);
  bundle.unchecked = verdict.unchecked;
  bundle.has_gaps = verdict.has_gaps;
  bundle.checked_sizes = verdict.checked_sizes;
  if (run != nullptr && run->best().verdict) {
    if (bundle.unchecked.empty()) bundle.unchecked = run->best().verdict->unchecked;
    bundle.has_gaps |= run->best().verdict->has_gaps;
  }
  if (!bundle.unchecked.empty()) console.print("Not checked: " + bundle.unchecked);
  find_standing(arguments, bundle, run, judge.get(), console);
  console.show_stage("");
  return bundle;
}

}  // namespace autokernel
