#include "speed_floor.hpp"

#include <algorithm>
#include <array>

namespace autokernel {
namespace {

/// `opcode` is a whole one, such as mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32.
double factor_of(std::string_view opcode, bool is_geforce) {
  const auto has = [opcode](std::string_view part) { return opcode.find(part) != opcode.npos; };
  constexpr std::array<std::pair<std::string_view, double>, 8> kNarrowTypes = {{{".b1", 16},
                                                                                {".s4", 4},
                                                                                {".u4", 4},
                                                                                {".e2m1", 4},
                                                                                {".s8", 2},
                                                                                {".u8", 2},
                                                                                {".e4m3", 2},
                                                                                {".e5m2", 2}}};
  double factor = 1;
  for (const auto& [type, gain] : kNarrowTypes) factor = std::max(factor, has(type) ? gain : 1);
  // GeForce cards sum in fp32, as the measured rate does, at half their speed.
  if (is_geforce && (factor > 1 || !has(".f32"))) factor *= 2;
  return has(".sp.") || has(".sp::") ? 2 * factor : factor;
}

}  // namespace

double arithmetic_factor(std::string_view ptx, int capability) {
  const bool is_geforce = capability != 80 && capability != 90;
  double factor = 1;
  for (const std::string_view start : {"mma.sync.", "mma.sp", "mma_async."}) {
    for (std::size_t at = 0; (at = ptx.find(start, at)) != ptx.npos; ++at) {
      const std::string_view opcode = ptx.substr(at, ptx.find_first_of(" \t\n{", at) - at);
      factor = std::max(factor, factor_of(opcode, is_geforce));
    }
  }
  return factor;
}

const SizeTiming* compare_with_limits(TimedRun& run, const Machine& machine, double arithmetic) {
  // Clocks move, and a better kernel than ours may get a little more out of the card.
  constexpr double kHeadroom = 1.25;
  const auto least_us = [&](double operations, double bytes) {
    const auto at_rate = [](double amount, double rate) {
      return rate > 0 ? 1e6 * amount / rate : 0;
    };
    return std::max(at_rate(operations, arithmetic * run.limits.operations_per_second),
                    at_rate(bytes, run.limits.bytes_per_second));
  };
  for (SizeTiming& size : run.sizes) {
    if (!size.candidate_us) continue;
    if (run.limits.bytes_per_second > 0 && run.limits.operations_per_second > 0) {
      size.share_of_limit = least_us(size.operations, size.bytes) / *size.candidate_us;
    }
    // The last outputs of a sample may still be in the L2.
    const double bytes = size.bytes - static_cast<double>(machine.l2_bytes) / size.calls_per_sample;
    if (*size.candidate_us * kHeadroom < least_us(size.operations, bytes)) return &size;
  }
  return nullptr;
}

}  // namespace autokernel
