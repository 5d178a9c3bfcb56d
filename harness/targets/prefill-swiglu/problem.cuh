#pragma once

#include <autokernel/parameters.cuh>

namespace ak {

// Every tensor is contiguous, starts on a 16-byte boundary and has fewer than 2^31 elements.
struct Problem {
  int tokens;
  int intermediate;  // A multiple of 8.
};

}  // namespace ak
