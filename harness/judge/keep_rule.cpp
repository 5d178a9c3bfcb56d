#include "autokernel/judge/keep_rule.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace autokernel {
namespace {

constexpr double kLeastGain = 1.005;
constexpr double kMostSlowdown = 1.02;

/// The one-sided 99% point of Student's t, rounding the degrees of freedom down.
double t_99(double degrees) {
  constexpr std::array<std::pair<double, double>, 15> kTable = {{{60, 2.390},
                                                                 {30, 2.457},
                                                                 {20, 2.528},
                                                                 {15, 2.602},
                                                                 {11, 2.718},
                                                                 {10, 2.764},
                                                                 {9, 2.821},
                                                                 {8, 2.896},
                                                                 {7, 2.998},
                                                                 {6, 3.143},
                                                                 {5, 3.365},
                                                                 {4, 3.747},
                                                                 {3, 4.541},
                                                                 {2, 6.965},
                                                                 {1, 31.821}}};
  for (const auto& [least_degrees, quantile] : kTable) {
    if (degrees + 1e-9 >= least_degrees) return quantile;
  }
  return kTable.back().second;
}

double mean_of(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double as_percent(double log_ratio) {
  return 100 * std::expm1(log_ratio);
}

}  // namespace

// Sizes differ in noise and in their number of pairs, so the degrees of freedom are Welch and
// Satterthwaite's.
Estimate estimate(const std::vector<const SizeTiming*>& sizes) {
  double total = 0;
  double variance = 0;
  double variance_spread = 0;
  double weights = 0;
  for (const SizeTiming* size : sizes) {
    const auto pairs = static_cast<double>(size->log_speedups.size());
    const double mean = mean_of(size->log_speedups);
    double squares = 0;
    for (const double value : size->log_speedups) squares += (value - mean) * (value - mean);
    const double variance_of_mean = size->weight * size->weight * squares / (pairs - 1) / pairs;
    weights += size->weight;
    total += size->weight * mean;
    variance += variance_of_mean;
    variance_spread += variance_of_mean * variance_of_mean / (pairs - 1);
  }
  const double degrees = variance > 0 ? variance * variance / variance_spread : 1;
  return {total / weights, t_99(degrees) * std::sqrt(variance) / weights};
}

RunDecision decide(const TimedRun& run) {
  std::vector<const SizeTiming*> affected;
  const SizeTiming* slowest = nullptr;
  for (const SizeTiming& size : run.sizes) {
    if (size.log_speedups.empty()) continue;
    if (size.scored) affected.push_back(&size);
    const Estimate own = estimate({&size});
    const bool is_clearly_slower = own.mean + own.margin < -std::log(kMostSlowdown);
    if (is_clearly_slower && (slowest == nullptr || own.mean < mean_of(slowest->log_speedups))) {
      slowest = &size;
    }
  }
  if (affected.empty())
    return {false, "No scored size runs different machine code or another plan."};

  const Estimate gain = estimate(affected);
  const std::string summary = fmt::format(
      "{:.3f}x (+/- {:.1f}%) over the {} scored size{} that it affects", std::exp(gain.mean),
      as_percent(gain.margin), affected.size(), affected.size() == 1 ? "" : "s");
  if (slowest != nullptr) {
    return {false, fmt::format("{}, and {} takes {:.1f}% longer.", summary, slowest->name,
                               as_percent(-mean_of(slowest->log_speedups)))};
  }
  if (gain.mean < std::log(kLeastGain)) return {false, summary + "; a gain must reach 0.5%."};
  // Written so that NaN fails.
  if (!(gain.mean - gain.margin > 0)) return {false, summary + ", which is within the noise."};
  return {true, summary + "."};
}

bool is_settled_without_gain(const SizeTiming& size) {
  const auto [mean, margin] = estimate({&size});
  return mean + margin < std::log(kLeastGain) && std::abs(mean + std::log(kMostSlowdown)) > margin;
}

double overall_speedup(const std::vector<SizeTiming>& sizes) {
  double total = 0;
  double weights = 0;
  for (const SizeTiming& size : sizes) {
    if (!size.scored) continue;
    weights += size.weight;
    if (!size.log_speedups.empty()) total += size.weight * mean_of(size.log_speedups);
  }
  return std::exp(total / weights);
}

}  // namespace autokernel
