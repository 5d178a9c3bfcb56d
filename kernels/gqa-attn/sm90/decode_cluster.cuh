#pragma once

// Split-KV within a cluster. The blocks write their partials into each other's shared memory,
// which spares a second launch and a trip through global memory.

#include "partial.cuh"

namespace decode {

// Block b finishes rows b, b + blocks, and so on. The count of blocks is a power of two.
template <int kRows>
class Inbox {
 public:
  // One thread calls this, before the cluster's barrier.
  __device__ void open(int rows) {
    int bytes = 0;
#pragma unroll 1
    for (int row = cluster_rank(); row < rows; row += cluster_size()) {
      bytes += cluster_size() * (kSlices + 1) * sizeof(float4);
    }
    ptx::mbarrier_init(arrived_, 1);
    ptx::mbarrier_arrive_expect_tx(arrived_, bytes);
    ptx::fence_mbarrier_init();
  }

  __device__ void send(int row, const Slice& slice) {
    const int owner = row & (cluster_size() - 1);
    Partial& to = partials_[row - owner + cluster_rank()];
    if (Slice::is_held()) ptx::st_async(owner, &to.o[Slice::index()], slice.o, arrived_);
    if (threadIdx.x % 32 == 0) {
      ptx::st_async(owner, &to.max_and_sum, {slice.max, slice.sum}, arrived_);
    }
  }

  __device__ Slice receive(int row) {
    ptx::mbarrier_wait(arrived_, 0);
    return merge(&partials_[row - cluster_rank()], cluster_size());
  }

 private:
  Partial partials_[kRows < kMergeWidth ? kMergeWidth : kRows];
  ptx::Mbarrier arrived_;
};

}  // namespace decode
