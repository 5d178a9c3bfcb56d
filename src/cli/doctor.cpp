#include <algorithm>
#include <nlohmann/json.hpp>

#include "autokernel/judge/judge.hpp"
#include "autokernel/spec/shipped.hpp"
#include "autokernel/support/error.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "describe.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

struct Diagnosis {
  std::string part;
  bool is_ok = false;
  std::string detail;  ///< What was found, or the fix.
};

/// `probe` describes the part, or throws Error with the fix. Throws Unreachable.
Diagnosis diagnose(const std::string& part, const std::function<std::string()>& probe) try {
  return {part, true, probe()};
} catch (const Unreachable&) {
  throw;
} catch (const Error& error) {
  return {part, false, error.what()};
}

/// Takes the plainest kernel the whole way. Its timed calls are checked like any others.
std::string prove_device(const Machine& machine, const JudgeOptions& options) {
  const Target target = load_target("rmsnorm");
  const SourceTree kernel = find_kernel(target, "naive", machine);
  const Verdict verdict = time_repeatedly(target, kernel, kernel, 1, 0, options);
  if (verdict.outcome != Outcome::passed) {
    throw Error(
        "a kernel that is known to be right failed ({}). Check the toolkit and the driver. {}",
        to_string(verdict.outcome), verdict.reason);
  }
  const SizeTiming& timing = verdict.runs.at(0).sizes.at(0);
  return fmt::format("compiled and ran rmsnorm: {:.1f} us at {}", timing.candidate_us.value(),
                     timing.name);
}

struct Checkup {
  std::vector<Diagnosis> parts;
  bool can_run = false;
};

/// Unless a device was named, either a GPU or the rehearsal will do.
Checkup check_worker(JudgeOptions options, bool is_device_named) try {
  std::vector<DeviceId> devices = {options.device};
  if (!is_device_named && !options.launcher) devices.push_back({DeviceId::kCpu});
  // They come first, since the card decides which toolkit is used.
  std::vector<Diagnosis> parts;
  int capability = 0;
  for (const DeviceId device : devices) {
    options.device = device;
    parts.push_back(diagnose(device.is_cpu() ? "rehearsal" : "gpu", [&] {
      const Machine machine = probe_machine(options);
      if (!machine.is_cpu) capability = machine.capability;
      return fmt::format(
          "{}; {}", machine.is_cpu ? "host compiler " + machine.driver : describe_machine(machine),
          prove_device(machine, options));
    }));
  }
  const bool can_run = std::ranges::any_of(parts, &Diagnosis::is_ok);

  Toolkit toolkit;
  const Diagnosis nvrtc = diagnose("toolkit", [&] {
    toolkit = probe_toolkit(options, capability);
    return fmt::format("NVRTC {} at {}, headers in {}", toolkit.nvrtc_version, toolkit.nvrtc_path,
                       toolkit.include_folder);
  });
  if (!nvrtc.is_ok) return {{nvrtc}};
  const Diagnosis landlock{
      "landlock", toolkit.confines_compiler,
      toolkit.confines_compiler
          ? "the compiler can read only the kernel and the toolkit"
          : "the system cannot confine the compiler's file access. Use Linux 5.13 "
            "or later with Landlock enabled."};
  const std::string why_no_nvcc = toolkit.why_no_nvcc();
  const Diagnosis nvcc{
      "nvcc", why_no_nvcc.empty(),
      why_no_nvcc.empty()
          ? fmt::format("nvcc {}, for a second build that looks for races", toolkit.nvcc_version)
          : "no second build looks for races, because " + why_no_nvcc};
  parts.insert(parts.begin(), {nvrtc, landlock, nvcc});
  return {parts, can_run};
} catch (const Unreachable& error) {
  return {{{"worker", false, error.what()}}};
}

Diagnosis diagnose_key() {
  if (const auto provider = provider_with_key()) {
    return {"model", true, fmt::format("a key for {} is set; `run` verifies it", *provider)};
  }
  return {"model", false,
          "no key is set, so `run` only tunes knobs. Set ANTHROPIC_API_KEY or OPENAI_API_KEY."};
}

}  // namespace

ExitCode doctor_command(const Arguments& arguments) {
  Console console(arguments.json);
  const auto present = [&](const Diagnosis& part, nlohmann::json& json) {
    json[part.part] = {{"ok", part.is_ok}, {"detail", part.detail}};
    if (arguments.json) return;
    console.print(
        fmt::format("{:<10} {:<8} {}", part.part, part.is_ok ? "ok" : "missing", part.detail));
  };

  const std::vector<JudgeOptions> workers = worker_options(arguments, {});
  const bool has_several = workers.size() > 1;
  nlohmann::json json;
  bool can_run = true;
  for (JudgeOptions options : workers) {
    const std::string name = worker_name(options);
    if (has_several) json["workers"].push_back({{"name", name}});
    if (!arguments.json && (has_several || options.launcher)) console.print(name + ':');
    options.on_stage = [&console](const std::string& stage) { console.show_stage(stage); };
    const Checkup checkup = check_worker(options, arguments.device.has_value());
    for (const Diagnosis& part : checkup.parts)
      present(part, has_several ? json["workers"].back() : json);
    can_run = can_run && checkup.can_run;
  }
  console.show_stage("");
  present(diagnose_key(), json);
  json["can_run"] = can_run;
  if (arguments.json) print_json(json);
  return can_run ? kSuccess : kUsageOrEnvironment;
}

}  // namespace autokernel
