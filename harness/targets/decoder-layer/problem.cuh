#pragma once

#include <autokernel/parameters.cuh>

namespace ak {

// Every tensor is contiguous and starts on a 16-byte boundary. hidden and intermediate are
// multiples of 8. A matrix has fewer than 2^31 elements, and so has a cache.
struct Problem {
  int batch;
  int hidden;
  int intermediate;
  int kv_heads;
  int capacity;  // Slots in the cache. How many are in use is known only on the device.
  int q_width;   // kv_heads * kGroup * kHeadDim
};

}  // namespace ak
