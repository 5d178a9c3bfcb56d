#pragma once

#include <autokernel/kernel.cuh>

// As much as a thread moves with one instruction.
struct alignas(16) Chunk {
  static constexpr int kCount = 8;

  __device__ float operator[](int i) const { return values[i]; }

  ak::Element values[kCount];
};

__device__ inline Chunk load_chunk(const ak::Element* tensor, long long index) {
  return reinterpret_cast<const Chunk*>(tensor)[index];
}
