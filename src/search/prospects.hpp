#pragma once

#include "autokernel/store/archive.hpp"

// What the choice of a size and the choice of a target both go by.
namespace autokernel {

/// Whether the experiment was kept for more than a trifle, or gave the run its first kernel.
inline bool has_paid(const Experiment& experiment) {
  constexpr double kWorthwhileGain = 1.01;
  return experiment.status == Status::kept &&
         experiment.last_speedup().value_or(kWorthwhileGain) >= kWorthwhileGain;
}

/// Tuning and a provider's failures say nothing about what is left to find.
inline bool has_tried_an_idea(const Experiment& experiment) {
  return !experiment.attempts.empty() && experiment.status != Status::refused &&
         experiment.status != Status::model_error;
}

/// How much of its hope a possible gain keeps after so many tries in a row that missed it. Where
/// all tries miss, each gain gets a number of them that goes with the root of its size.
inline double hope_after(int misses) {
  return 4.0 / ((2 + misses) * (2.0 + misses));
}

}  // namespace autokernel
