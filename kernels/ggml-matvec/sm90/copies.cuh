#pragma once

// Copies to shared memory by TMA, with an mbarrier for each stage. The other files of this kernel
// are links to the portable one's.

#include <autokernel/ptx/sm90.cuh>

#include "tiling.cuh"

constexpr int kWarps = 16;  // knob: 8 16
constexpr int kStages = 2;  // knob: 2 3 4
// With one vector, the calls whose blocks a multiprocessor has registers for. With room for one,
// the next call's block cannot start on its weights before this call's has ended.
constexpr int kResidentCalls = 2;  // knob: 1 2

// It lies in shared memory. All threads call each function.
class Copies {
 public:
  __device__ void init(int warp) {
    if (warp == 0 && ptx::elect_sync()) {
#pragma unroll
      for (ptx::Mbarrier& barrier : barriers_) ptx::mbarrier_init(barrier, kTileLines);
      ptx::fence_mbarrier_init();
    }
    __syncthreads();
  }

  // Each warp has a line of its own.
  __device__ void start(int stage, uint8_t* line, Chunks chunks) {
    if (!ptx::elect_sync()) return;
    if (chunks.bytes > 0) {
      ptx::cp_async_bulk_evict_first(line, chunks.start, chunks.bytes, barriers_[stage]);
    }
    ptx::mbarrier_arrive_expect_tx(barriers_[stage], chunks.bytes);
  }

  __device__ void commit() {}

  __device__ void wait(int stage, unsigned lap) {
    ptx::mbarrier_wait(barriers_[stage], lap % 2);
  }

 private:
  ptx::Mbarrier barriers_[kStages];
};
