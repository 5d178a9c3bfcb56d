#pragma once

// Brings a thread block's rows to shared memory in tiles: down the rows, once for each slice of the
// columns. A slice has a block of weights for each warp, and the warps share out a tile's rows to
// fetch them, since one thread would take too long to ask for all.

#include "product.cuh"

constexpr int kStages = 2;  // knob: 2 3 4

// A thread block's part of the matrix.
struct Share {
  const ak::Block* weights;
  int rows;
  int row_blocks;
};

template <int kWarps>
class Ring {
 public:
  // Half a line more than whole lines, so that neighbouring rows lie in different banks.
  static constexpr int kRowChunks = (kWarps * kBlockChunks + 3) / 8 * 8 + 4;

  struct alignas(128) Memory {
    uint4 tiles[kStages][kTileRows][kRowChunks];
    ptx::Mbarrier barriers[kStages];
  };

  // All threads must call this, and `take`.
  __device__ Ring(Memory& memory, const Share& share, int warp)
      : memory_(memory), share_(share), warp_(warp), blocks_left_(share.row_blocks) {
    if (warp == 0 && ptx::elect_sync()) {
#pragma unroll
      for (ptx::Mbarrier& barrier : memory.barriers) ptx::mbarrier_init(barrier, 1);
      ptx::fence_mbarrier_init();
    }
    __syncthreads();
    fetch_into(0);
#pragma unroll
    for (int stage = 1; stage < kStages; ++stage) {
      if (blocks_left_ > 0) fetch_into(stage);
    }
  }

  // This warp's part of the next tile.
  __device__ Fragment take() {
    const int stage = taken_ % kStages;
    ptx::mbarrier_wait(memory_.barriers[stage], taken_++ / kStages % 2);
    const Fragment fragment(memory_.tiles[stage][0] + warp_ * kBlockChunks, kRowChunks);
    if (blocks_left_ > 0) {
      ptx::fence_proxy_async();  // Or the copy can overtake reads that are still queued.
      __syncthreads();
      fetch_into(stage);
    }
    return fragment;
  }

 private:
  __device__ void fetch_into(int stage) {
    const int rows = min(kTileRows, share_.rows - next_row_);
    const int bytes = min(kWarps, blocks_left_) * sizeof(ak::Block);
    ptx::Mbarrier& barrier = memory_.barriers[stage];
    if (ptx::elect_sync()) {
#pragma unroll
      for (int first = 0; first < kTileRows; first += kWarps) {
        const int row = first + warp_;
        if (row >= rows) break;
        const unsigned offset = (next_row_ + row) * share_.row_blocks;
        ptx::cp_async_bulk_evict_first(memory_.tiles[stage][row], share_.weights + offset, bytes,
                                       barrier);
      }
      if (warp_ == 0) ptx::mbarrier_arrive_expect_tx(barrier, rows * bytes);
    }
    next_row_ += kTileRows;
    if (next_row_ < share_.rows) return;
    next_row_ = 0;
    share_.weights += kWarps;
    blocks_left_ -= kWarps;
  }

  Memory& memory_;
  Share share_;  // Its weights start at the slice that is being fetched.
  int warp_;
  int blocks_left_;  // Of a row, from that slice on.
  int next_row_ = 0;
  unsigned taken_ = 0;
};
