#include <algorithm>

#include "survey.hpp"

namespace autokernel {

Effort Effort::on(const Machine& machine) {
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

}  // namespace autokernel
