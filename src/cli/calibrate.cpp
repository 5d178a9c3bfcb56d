#include <cmath>
#include <nlohmann/json.hpp>

#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/spec/shipped.hpp"
#include "autokernel/support/error.hpp"
#include "describe.hpp"
#include "setup.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

std::string describe_limit(double rate, double unit, const char* unit_name) {
  return rate > 0 ? fmt::format("{:.0f} {}", rate / unit, unit_name)
                  : "not measured on this device";
}

std::string describe_noise(const TimedRun& run) {
  std::string table = fmt::format("  {:<28} {:>12} {:>9} {:>15} {:>9}", "size", "us", "of limit",
                                  "against itself", "noise");
  for (const SizeTiming& size : run.sizes) {
    const Estimate own = estimate({&size});
    const std::optional<double> share = size.share_of_limit;
    table += fmt::format("\n  {:<28} {:>12.2f} {:>9} {:>+14.2f}% {:>8.2f}%", size.name,
                         size.candidate_us.value_or(0),
                         share ? fmt::format("{:.0f}%", 100 * *share) : "",
                         100 * std::expm1(own.mean), 100 * std::expm1(own.margin));
  }
  return table;
}

}  // namespace

ExitCode calibrate_command(const Arguments& arguments) {
  const Target target = chosen_target(arguments);
  Console console(arguments.json);
  const JudgeOptions options =
      first_worker(arguments, arguments.device.value_or(DeviceId{}), console);
  const Machine machine = probe_machine(options);
  const std::string name = best_shipped_kernel(target, machine);
  const SourceTree kernel = find_kernel(target, name, machine);
  const Verdict verdict = time_repeatedly(target, kernel, kernel, 1, random_seed(), options);
  console.show_stage("");
  if (verdict.outcome != Outcome::passed) {
    throw Error("the kernel {} fails on this device: {} Run `{} doctor`.", name, verdict.reason,
                arguments.program);
  }

  const TimedRun& run = verdict.runs.front();
  const bool is_fooled = decide(run).passed;
  if (arguments.json) {
    print_json({{"target", target.name},
                {"parameters", target.parameters},
                {"machine", machine},
                {"kernel", name},
                {"run", run},
                {"passes_against_itself", is_fooled}});
  } else {
    console.print(fmt::format(
        "Device     {}\nBandwidth  {}\nTensors    {}\n\n"
        "The kernel {} against itself. Noise is the 99% margin that a gain must clear.\n{}\n\n{}",
        describe_machine(machine), describe_limit(run.limits.bytes_per_second, 1e9, "GB/s"),
        describe_limit(run.limits.operations_per_second, 1e12, "TFLOP/s in bf16"), name,
        describe_noise(run),
        is_fooled ? "The keep rule took noise for a gain. Stop whatever else loads this machine."
                  : "The keep rule saw no gain, as it should."));
  }
  return is_fooled ? kNegativeVerdict : kSuccess;
}

}  // namespace autokernel
