#pragma once

#include <array>

#include "autokernel/measure/loaded_kernel.hpp"
#include "comparisons.hpp"
#include "size_space.hpp"

// Planning is cheap and running is not. So this plans thousands of sizes, follows each through the
// kernel's own comparisons, steers towards outcomes that it has not seen, and then picks a few
// hundred sizes that between them show all that it saw.
namespace autokernel {

/// What a check may spend. A cost is a rough guess at the seconds of one trial, from the size and
/// the plan alone, so that a busy machine checks the same sizes as an idle one.
struct Effort {
  int first_draws = 0;
  int most_plans = 0;
  double trial_cost = 0;  ///< Of an empty trial.
  double bytes_per_cost = 0;
  double reference_operations_per_cost = 0;
  double operations_per_cost = 0;
  double threads_per_cost = 0;
  double small_cost = 0;    ///< Up to here, a cheaper size is no better.
  double large_cost = 0;    ///< Up to here, a size can be run with many kinds of value.
  double largest_cost = 0;  ///< Of one size.
  double path_budget = 0;   ///< For the kernel's own paths and ways of launching.
  double scale_budget = 0;  ///< For its rare paths, at small and large sizes.
  double other_budget = 0;  ///< For their edges, and for the domain at large.
  /// For more values on each path, of a kernel that does not branch on values and one that
  /// does.
  std::array<double, 2> value_budgets{};
  double most_bytes = 0;
  double most_processor_seconds = 0;  ///< For a kernel or a reference far slower than the guess.

  static Effort on(const Machine& machine, const Target& target);
};

struct DrawnCase {
  Case size;
  double cost = 0;
  bool stands_for_a_path = false;  ///< So it should meet every kind of value.
};

/// The sizes to check, cheapest first. One whose plan is not valid is among them only if it is no
/// larger than the target's own and is for this card. Elsewhere a kernel may decline, as its export
/// then does.
std::vector<DrawnCase> survey_sizes(const SizeSpace& space, const LoadedKernel& kernel,
                                    const KernelComparisons& comparisons, const Effort& effort,
                                    std::uint64_t seed);

}  // namespace autokernel
