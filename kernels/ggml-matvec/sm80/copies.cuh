#pragma once

// Copies to shared memory by cp.async.

#include <autokernel/ptx/sm80.cuh>

#include "tiling.cuh"

// Two stages of 8 warps' spans fit the 99 KiB of the smallest cards with every type.
constexpr int kWarps = 8;   // knob: 8 16
constexpr int kStages = 2;  // knob: 2 3 4
// Most of these cards run one launch at a time, so nothing is arranged for an overlap.
constexpr int kResidentLaunches = 1;
constexpr int kLeastSharedKiB = 0;
constexpr int kEarlyStagesForMany = 2;  // knob: 1 2

// It lies in shared memory. All threads call each function.
class Copies {
 public:
  __device__ void init(int) {}

  // Each warp has a line of its own.
  template <int kLineBytes>
  __device__ void start(int, uint8_t (&line)[kLineBytes], Chunks chunks) {
    const int own = threadIdx.x * kChunkBytes;
    const int bytes = chunks.bytes - own;
#pragma unroll
    for (int at = 0; at < kLineBytes; at += 32 * kChunkBytes) {
      ptx::cp_async_if(line + own + at, chunks.start + own + at, at < bytes);
    }
  }

  // After each tile's lines, and as often again when there are no more tiles.
  __device__ void commit() {
    ptx::cp_async_commit_group();
  }

  __device__ void wait(int, unsigned) {
    ptx::cp_async_wait_group<kStages - 1>();
    __syncthreads();
  }
};
