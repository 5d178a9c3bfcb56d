#pragma once

// Rows of a tensor in shared memory.

#include <autokernel/ptx/sm80.cuh>

// The swizzle works on runs of eight chunks, so a head of 96 takes the room of 128.
constexpr int kRowChunks = ak::ceil_div(ak::kHeadDim, 64) * 8;
constexpr int kRowBytes = kRowChunks * 16;

template <int kRows>
struct Matrix {
  // The 16-byte chunks of a row are swizzled, so that ldmatrix meets no bank twice.
  __device__ static unsigned place(unsigned row, unsigned chunk) {
    return row * kRowChunks + (chunk ^ row % 8);
  }

  __device__ uint32_t address(unsigned row, unsigned chunk) const {
    return ptx::shared_address(chunks) + place(row, chunk) * 16;
  }

  // This lane's address for loading 16 rows of 16 channels as queries or, transposed, as values.
  __device__ uint32_t fragment_address(int first_row, int step) const {
    const unsigned lane = threadIdx.x % 32;
    return address(lane % 16, 2 * step + lane / 16) + first_row * kRowBytes;
  }

  __device__ uint32_t key_fragment_address(int first_row, int step) const {
    const unsigned lane = threadIdx.x % 32;
    return address(lane % 8 + lane / 16 * 8, 2 * step + lane / 8 % 2) + first_row * kRowBytes;
  }

  uint4 chunks[kRows * kRowChunks];
};
