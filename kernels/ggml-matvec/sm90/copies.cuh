#pragma once

// Copies to shared memory by TMA, with an mbarrier for each stage. The other files of this kernel
// are links to the portable one's.

#include <autokernel/ptx/sm90.cuh>

#include "tiling.cuh"

constexpr int kWarps = 16;  // knob: 8 16
constexpr int kStages = 2;  // knob: 2 3 4
// With one vector, the launches that share a multiprocessor's registers. At 2, a block can start on
// its weights beside the norm or the attention that comes before it.
constexpr int kResidentLaunches = 2;  // knob: 1 2
// With over half of a multiprocessor's shared memory, two blocks of one call never land on the same
// one, where they would end long after the others.
constexpr int kLeastSharedKiB = 120;  // knob: 0 120
// With over two vectors, the stages that start before x is asked for, which has to queue behind
// them.
constexpr int kEarlyStagesForMany = 1;  // knob: 1 2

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
