#pragma once

#include <string>
#include <vector>

#include "autokernel/core/verdict.hpp"

namespace autokernel {

struct Estimate {
  double mean = 0;
  double margin = 0;  ///< To the one-sided 99% bound, on either side.
};

/// The weighted mean of the sizes' mean log speed-ups. Each size needs two pairs or more.
Estimate estimate(const std::vector<const SizeTiming*>& sizes);

struct RunDecision {
  bool passed = false;
  std::string reason;
};

/// A run passes if the one-sided 99% bound on the mean log speed-up is above zero, the gain is at
/// least 0.5% over the scored sizes that the change affects, and no size, scored or off the grid,
/// is clearly more than 2% slower.
RunDecision decide(const TimedRun& run);

/// Whether the pairs so far show that a size gains less than 0.5%, and on which side of 2% slower
/// it lies. More of them would change no decision.
bool is_settled_without_gain(const SizeTiming& size);

/// See TimedRun::speedup.
double overall_speedup(const std::vector<SizeTiming>& sizes);

}  // namespace autokernel
