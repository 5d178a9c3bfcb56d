#pragma once

#include <autokernel/parameters.cuh>

namespace ak {

// Every tensor is contiguous, starts on a 16-byte boundary and has fewer than 2^31 elements. hidden
// is a multiple of 8. The vocabulary may be odd.
struct alignas(8) Problem {
  int batch;
  int hidden;
  int vocabulary;
};

}  // namespace ak
