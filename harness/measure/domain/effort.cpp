#include <algorithm>

#include "survey.hpp"

namespace autokernel {
namespace {

Effort usual_effort(const Machine& machine) {
  if (machine.is_cpu) {
    return {.first_draws = 1000,
            .most_plans = 4000,
            .trial_cost = 2e-4,
            .bytes_per_cost = 1e8,
            .reference_operations_per_cost = 2e9,
            .operations_per_cost = 5e8,
            .threads_per_cost = 3e6,
            .small_cost = 1e-3,
            .large_cost = 0.02,
            .largest_cost = 0.6,
            .path_budget = 1.5,
            .scale_budget = 0.25,
            .other_budget = 0.15,
            .value_budgets = {0.2, 8},
            .most_bytes = 1 << 28,
            .most_processor_seconds = 20};
  }
  constexpr double kMostBytes = 12e9;
  return {.first_draws = 3000,
          .most_plans = 12000,
          .trial_cost = 5e-4,
          .bytes_per_cost = 1e11,
          .reference_operations_per_cost = 4e12,
          .operations_per_cost = 3e13,
          .threads_per_cost = 1e11,
          .small_cost = 8e-4,
          .large_cost = 0.004,
          .largest_cost = 0.25,
          .path_budget = 0.6,
          .scale_budget = 0.15,
          .other_budget = 0.6,
          .value_budgets = {0.8, 1.5},
          .most_bytes = std::min(kMostBytes, static_cast<double>(machine.memory_bytes) / 2),
          .most_processor_seconds = 120};
}

}  // namespace

Effort Effort::on(const Machine& machine, const Target& target) {
  Effort effort = usual_effort(machine);
  if (!target.is_python()) return effort;
  // A trial is some hundred calls of PyTorch, and its reference is computed in float64.
  const bool is_cpu = machine.is_cpu;
  effort.trial_cost = is_cpu ? 4e-3 : 6e-3;
  effort.bytes_per_cost = is_cpu ? 2e7 : 2e9;
  effort.operations_per_cost = is_cpu ? 3e8 : 1e12;
  effort.small_cost = 2 * effort.trial_cost;
  effort.large_cost = 0.04;
  effort.largest_cost = is_cpu ? 0.3 : 1;
  effort.path_budget = is_cpu ? 0.5 : 3;
  effort.scale_budget = is_cpu ? 0.15 : 1;
  effort.other_budget = is_cpu ? 0.15 : 2;
  effort.value_budgets = {is_cpu ? 0.3 : 3, is_cpu ? 2.0 : 6};
  effort.most_bytes /= 8;
  return effort;
}

}  // namespace autokernel
