#pragma once

// Split-KV within a cluster. The blocks write their partials into each other's shared memory,
// which spares a second launch and a trip through global memory.

#include "hopper.cuh"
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
    arrived_.init(1);
    arrived_.arrive_expecting(bytes);
    Barrier::publish();
  }

  __device__ void send(int row, const Slice& slice) {
    const int owner = row & (cluster_size() - 1);
    Partial& to = partials_[row - owner + cluster_rank()];
    if (Slice::is_held()) send_to_block(owner, &to.o[Slice::index()], slice.o, arrived_);
    if (threadIdx.x % 32 == 0) {
      send_to_block(owner, &to.max_and_sum, {slice.max, slice.sum}, arrived_);
    }
  }

  __device__ Slice receive(int row) {
    arrived_.wait(0);
    return merge(&partials_[row - cluster_rank()], cluster_size());
  }

 private:
  Partial partials_[kRows < kMergeWidth ? kMergeWidth : kRows];
  Barrier arrived_;
};

}  // namespace decode
