#include <nlohmann/json.hpp>

#include "autokernel/harness/judge.hpp"
#include "autokernel/support/error.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "describe.hpp"

namespace autokernel {
namespace {

struct Diagnosis {
  std::string part;
  bool is_ok = false;
  std::string detail;  ///< What was found, or the fix.
};

/// `probe` describes the part, or throws Error with the fix.
Diagnosis diagnose(const std::string& part, const std::function<std::string()>& probe) {
  try {
    return {part, true, probe()};
  } catch (const Error& error) {
    return {part, false, error.what()};
  }
}

Diagnosis diagnose_device(DeviceId device) {
  return diagnose(device.is_cpu() ? "rehearsal" : "gpu", [&] {
    const Machine machine = probe_machine({.device = device});
    return machine.is_cpu ? "host compiler " + machine.driver : describe_machine(machine);
  });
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
  Toolkit toolkit;
  std::vector<Diagnosis> parts = {diagnose("toolkit", [&] {
    toolkit = probe_toolkit();
    return fmt::format("NVRTC {} at {}, headers in {}", toolkit.nvrtc_version, toolkit.nvrtc_path,
                       toolkit.include_folder);
  })};
  bool can_run = false;
  if (parts.front().is_ok) {
    parts.push_back({"landlock", toolkit.confines_compiler,
                     toolkit.confines_compiler
                         ? "the compiler can read only the kernel and the toolkit"
                         : "the system cannot confine the compiler's file access. Use Linux 5.13 "
                           "or later with Landlock enabled."});
    std::vector<DeviceId> devices = {{0}, {DeviceId::kCpu}};
    if (arguments.device) devices = {*arguments.device};
    for (const DeviceId device : devices) {
      parts.push_back(diagnose_device(device));
      can_run = can_run || parts.back().is_ok;
    }
  }
  parts.push_back(diagnose_key());

  nlohmann::json json = {{"can_run", can_run}};
  for (const Diagnosis& part : parts) {
    json[part.part] = {{"ok", part.is_ok}, {"detail", part.detail}};
    if (arguments.json) continue;
    print_line(
        fmt::format("{:<10} {:<8} {}", part.part, part.is_ok ? "ok" : "missing", part.detail));
  }
  if (arguments.json) print_json(json);
  return can_run ? kSuccess : kUsageOrEnvironment;
}

}  // namespace autokernel
