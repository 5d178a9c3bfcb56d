#pragma once

#include <autokernel/kernel.cuh>

template <typename Layout>
__device__ Layout& dynamic_shared() {
  extern __shared__ __align__(1024) uint8_t memory[];
  return *reinterpret_cast<Layout*>(memory);
}
