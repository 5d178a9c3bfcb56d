#include "autokernel/store/figures.hpp"

#include <fmt/format.h>

namespace autokernel {

std::string describe_duration(double seconds) {
  const auto whole = static_cast<long>(seconds);
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole % 3600 / 60);
}

std::string describe_machine(const Machine& machine) {
  if (machine.is_cpu) return "cpu (a rehearsal: its times say nothing about a GPU)";
  return fmt::format("{} (compute capability {}.{}, driver {}, NVRTC {})", machine.name,
                     machine.capability / 10, machine.capability % 10, machine.driver,
                     machine.nvrtc);
}

std::string describe_target(const std::string& name, const Parameters& parameters) {
  std::string text = name;
  for (const auto& [parameter, value] : parameters) text += fmt::format(" {}={}", parameter, value);
  return text;
}

std::string describe_count(std::size_t count, const std::string& noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_cost(const Usage& usage) {
  if (!usage.cost_usd) return "";
  const std::string dollars = fmt::format("${:.2f}", *usage.cost_usd);
  return usage.is_estimate ? fmt::format("at most {} (estimated)", dollars) : dollars;
}

std::string describe_usage(const Usage& usage) {
  std::string cost = describe_cost(usage);
  if (!usage.output_tokens) return cost;
  return fmt::format("{} for {} input, {} cache-read, {} cache-write and {} output tokens",
                     usage.cost_usd ? cost : "an unknown cost", usage.input_tokens.value_or(0),
                     usage.cache_read_tokens.value_or(0), usage.cache_write_tokens.value_or(0),
                     *usage.output_tokens);
}

std::string describe_rate(const SizeTiming& timing) {
  // Well under any tensor-core GPU's ratio of operations to bytes, and well over decoding's.
  constexpr double kArithmeticBoundIntensity = 50;
  if (!timing.candidate_us) return "";
  const bool is_arithmetic = timing.operations > kArithmeticBoundIntensity * timing.bytes;
  const double rate =
      (is_arithmetic ? timing.operations / 1e6 : timing.bytes / 1e3) / *timing.candidate_us;
  return (rate >= 100 ? fmt::format("{:.0f}", rate) : fmt::format("{:.3g}", rate)) +
         (is_arithmetic ? " TFLOP/s" : " GB/s");
}

std::string throughput(const SizeTiming& timing) {
  if (!timing.share_of_limit) return describe_rate(timing);
  return fmt::format("{}, {:.0f}% of limit", describe_rate(timing), 100 * *timing.share_of_limit);
}

}  // namespace autokernel
