#pragma once

namespace ak {

// The kernel makes the mistake that its size names, so that one build shows them all.
enum class Fault : long long {
  none,
  skips_levels_equal_to_poison,
  skips_a_truth_value,
  writes_two_for_true,
  skips_an_fp8_value,
  clears_another_slot,
  overwrites_the_total,
  writes_nan_in_place,
  ignores_the_scalars,
  reads_the_gaps,
  writes_to_the_index,
  reads_x_early,
  reads_x_early_unless_poisoned,
  reads_the_index_early,
  writes_scratch_early,
  second_launch_does_not_wait,
  clamps_large_values,
};

struct Problem {
  int rows;
  int width;
  Fault fault;
};

}  // namespace ak
