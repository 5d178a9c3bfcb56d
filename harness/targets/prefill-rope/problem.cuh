#pragma once

#include <autokernel/parameters.cuh>

namespace ak {

// Every tensor is contiguous, starts on a 16-byte boundary and has fewer than 2^31 elements.
struct alignas(8) Problem {
  int tokens;
  int q_heads;
  int kv_heads;
};

}  // namespace ak
