#pragma once

#include <cstddef>
#include <vector>

namespace autokernel {

/// A display or another process takes the card now and then, which only ever adds time to a sample.
/// Both sides are held to one rule, each against its own usual time, and a pair goes or stays
/// whole.
struct CalmPairs {
  std::vector<std::size_t> pairs;  ///< Those least delayed, in the order in which they were taken.
  bool are_all_calm = false;
};

/// `samples_us` has a list for each side, of `wanted` samples or more.
CalmPairs calmest_pairs(const std::vector<std::vector<double>>& samples_us, std::size_t wanted);

}  // namespace autokernel
