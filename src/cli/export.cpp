#include <algorithm>

#include "autokernel/export/bundle.hpp"
#include "autokernel/harness/shipped.hpp"
#include "autokernel/loop/lineage.hpp"
#include "autokernel/support/error.hpp"
#include "describe.hpp"
#include "setup.hpp"

namespace autokernel {
namespace {

constexpr int kOldestCapability = 80;

/// The GPU that --device names, else the first one if there is any.
std::optional<Machine> find_gpu(const Arguments& arguments) {
  if (arguments.device ? arguments.device->is_cpu() : !has_gpu()) return std::nullopt;
  return probe_machine({.device = arguments.device.value_or(DeviceId{})});
}

Bundle bundle_of_run(const Arguments& arguments, const std::optional<Machine>& gpu) {
  const Run run = open_run(arguments);
  const Machine& machine = run.info.machine.is_cpu && gpu ? *gpu : run.info.machine;
  return {.target = target_for(arguments, run),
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
  const Machine wanted{.name = fmt::format("a GPU of --capability {}", bundle.capability),
                       .capability = bundle.capability};
  bundle.kernel = find_kernel(bundle.target, name, wanted);
  bundle.origin = name == "best" ? best_shipped_kernel(bundle.target, wanted) : name;
  return bundle;
}

/// Empty if the kernel is to be measured.
std::string why_not_measured(const Arguments& arguments, const std::optional<Machine>& gpu,
                             int capability) {
  if (arguments.skip_bench) return "--no-bench was given";
  if (!gpu) return arguments.device ? "--device cpu was given" : "no NVIDIA GPU was found";
  if (gpu->capability == capability) return "";
  return fmt::format("the GPU at hand is sm_{}, not sm_{}", gpu->capability, capability);
}

/// Compiles the kernel, and benches it where that can be done.
Verdict examine(const Arguments& arguments, Bundle& bundle, Console& console) {
  console.show_stage("compiling");
  Verdict compiled = find_entry_points(bundle);
  if (compiled.outcome != Outcome::passed || !bundle.why_not_measured.empty()) return compiled;
  const auto judge = open_judge(bundle.target, arguments.device.value_or(DeviceId{}), console);
  bundle.measurement = {judge->machine(), judge->bench(bundle.kernel, random_seed(), false),
                        utc_now()};
  return bundle.measurement->verdict;
}

std::string describe_export(const Bundle& bundle, const fs::path& folder) {
  const std::string measured =
      bundle.measurement ? fmt::format("on {}\n{}", describe_machine(bundle.measurement->machine),
                                       describe_verdict(bundle.measurement->verdict))
                         : fmt::format("no, because {}\n", bundle.why_not_measured);
  return fmt::format(
      "Target    {}\nKernel    {}, for sm_{}\nMeasured  {}\n"
      "Wrote {} to {}. Its README.md says how to use it. For PyTorch:\n  pip install {}",
      describe_target(bundle.target.name, bundle.target.parameters), bundle.origin,
      bundle.capability, measured, bundle.name, folder.string(),
      shell_word((fs::path(".") / folder).string()));
}

}  // namespace

ExitCode export_command(const Arguments& arguments) {
  if (!arguments.kernel.empty() && !arguments.run.empty()) {
    throw Error("--kernel and --run each name a kernel. Leave one of them out.");
  }
  const fs::path folder = arguments.out;
  require_room_for_bundle(folder);
  const std::optional<Machine> gpu = find_gpu(arguments);
  Bundle bundle =
      arguments.kernel.empty() ? bundle_of_run(arguments, gpu) : bundle_of_kernel(arguments, gpu);
  bundle.name = arguments.name.empty() ? default_bundle_name(bundle.target) : arguments.name;
  require_exportable(bundle.target, bundle.name);
  bundle.why_not_measured = why_not_measured(arguments, gpu, bundle.capability);

  Console console(arguments.json);
  const Verdict verdict = examine(arguments, bundle, console);
  console.show_stage("");
  if (verdict.outcome != Outcome::passed) {
    console.print(
        fmt::format("{} is rejected for sm_{} as {}, so nothing was written.\n{}{}", bundle.origin,
                    bundle.capability, to_string(verdict.outcome), describe_verdict(verdict),
                    verdict.outcome == Outcome::compile_error
                        ? "If it is meant for another GPU, say so with --capability, such as 90."
                        : ""));
    return kNegativeVerdict;
  }
  const SourceTree files = bundle_files(bundle);
  for (const auto& [path, text] : files) write_file(folder / path, text);
  print_line(arguments.json ? files.at("card.json") : describe_export(bundle, folder));
  return kSuccess;
}

}  // namespace autokernel
