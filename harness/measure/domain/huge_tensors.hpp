#pragma once

#include <functional>

#include "survey.hpp"

// An offset of 32 bits overflows only in a tensor of gigabytes, which few draws have and no budget
// would reach.
namespace autokernel {

/// Those of the points that the kernel has a plan for and a check can afford.
using Affordable = std::function<std::vector<DrawnCase>(const std::vector<SizeSpace::Point>&)>;

/// Adds cheap sizes until each tensor has passed 4 GiB in one, or 2 GiB if it can grow no further.
void add_huge_tensors(std::vector<DrawnCase>& sizes, const SizeSpace& space, std::size_t tensors,
                      const Affordable& affordable);

}  // namespace autokernel
