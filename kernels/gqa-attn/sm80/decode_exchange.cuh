#pragma once

// How the blocks that split the keys bring their parts together: each leaves its part in scratch,
// and the last to arrive merges them, so there is no second launch.

#include "decode_merge.cuh"
#include "query_tile.cuh"

namespace decode {

constexpr int kMostSplits = 16;  // knob: 4 8 16 32

// Lives in shared memory.
class Exchange {
 public:
  // Keys are split only up to a few tiles per multiprocessor, so the counters suffice.
  __host__ __device__ static long long scratch_bytes(long long tiles, int splits) {
    return splits == 1 ? 0 : tiles * splits * kRows * sizeof(Partial);
  }

  // The whole block calls this, a lane that has no share with no rows. `share_of(row)` is the
  // block's part, and `write` takes a finished row.
  template <int kWarps, typename ShareOf, typename Write>
  __device__ void finish(const ak::Call& call, int rows, int warp, ShareOf share_of, Write write) {
    const int splits = call.args[0];
    const int tile = (batch_index() * gridDim.x + blockIdx.x) / splits;
    const int lane = threadIdx.x % 32;
    Partial* const parts = static_cast<Partial*>(call.scratch) + tile * kRows * splits;
    for (int row = warp; row < rows; row += kWarps) {
      const Share share = share_of(row);
      Partial& part = parts[row * splits + blockIdx.x % splits];
      part.o[lane] = share.o;
      if (lane == 0) part.max_and_sum = {share.max, share.sum};
    }
    __syncthreads();
    if (threadIdx.x == 0) is_last_ = arrive(&call.counters[tile], splits);
    __syncthreads();
    if (!is_last_) return;
    for (int row = warp; row < rows; row += kWarps) {
      write(row, merge<kMostSplits>(splits, [&](int i) { return &parts[row * splits + i]; }));
    }
  }

 private:
  // Returns true to the last of `arrivals`, for whom the counter wraps back to zero.
  __device__ static bool arrive(unsigned* counter, unsigned arrivals) {
    return ptx::atom_inc_acq_rel(counter, arrivals - 1) == arrivals - 1;
  }

  bool is_last_;
};

}  // namespace decode
