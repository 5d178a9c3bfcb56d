#pragma once

// How the blocks that split the keys bring their parts together. They form a cluster and write into
// each other's shared memory, which spares a trip through global memory.

#include "decode_merge.cuh"
#include "hopper.cuh"

namespace decode {

// Larger clusters do not spread evenly over the multiprocessors.
constexpr int kMostSplits = 8;  // knob: 4 8 16

// Lives in shared memory. Block b finishes rows b, b + splits, and so on.
class Exchange {
 public:
  __host__ __device__ static void prepare(ak::LaunchConfig& launch, ak::Plan&) {
    launch.cluster = static_cast<int>(launch.grid.x);
  }

  __device__ void open(int rows) {
    if (threadIdx.x == 0) {
      const int own_rows = (rows + gridDim.x - 1 - blockIdx.x) / gridDim.x;
      arrived_.init(1);
      arrived_.arrive_expecting(own_rows * gridDim.x * (kShares + 1) * sizeof(float4));
      Barrier::publish();
    }
    cluster_arrive();
  }

  // The whole block calls this, a lane that has no share with no rows. `share_of(row)` is the
  // block's part, and `write` takes a finished row.
  template <int kWarps, typename ShareOf, typename Write>
  __device__ void finish(const ak::Call&, int rows, int warp, ShareOf share_of, Write write) {
    const int splits = gridDim.x;
    const int split = blockIdx.x;
    const int lane = threadIdx.x % 32;
    cluster_wait();
    for (int row = warp; row < rows; row += kWarps) {
      const Share share = share_of(row);
      const int owner = row < splits ? row : row % splits;
      Partial& part = parts_[row - owner + split];
      send_to_block(owner, &part.sum[lane], share.sum, arrived_);
      if (lane == 0) send_to_block(owner, &part.scale, {share.top, share.total}, arrived_);
    }
    for (int first = warp * splits; first + split < rows; first += kWarps * splits) {
      arrived_.wait(0);
      write(first + split, merge<kMostSplits>(splits, [&](int i) { return &parts_[first + i]; }));
    }
  }

 private:
  Partial parts_[kRows - 1 + kMostSplits];
  Barrier arrived_;
};

}  // namespace decode
