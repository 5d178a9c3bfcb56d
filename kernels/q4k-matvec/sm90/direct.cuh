#pragma once

// For a matrix so small that only latency counts. A warp has one block of each row, and asks for
// all of its weights at once, straight into registers.

#include "product.cuh"

constexpr int kDirectWarps = 16;  // And so the most blocks in a row.

class Direct {
 public:
  static constexpr int kRows = kHalfTileRows;

  __host__ __device__ static ak::LaunchConfig config(const ak::Problem& problem) {
    return {.grid = ak::ceil_div(problem.rows, kRows),
            .block = {32, kDirectWarps},
            .shared_bytes = sizeof(Shared),
            .dependent = true};
  }

  __device__ static void multiply_rows(const ak::Call& call) {
    extern __shared__ __align__(128) uint4 memory[];
    auto& shared = *reinterpret_cast<Shared*>(memory);
    const unsigned warp = threadIdx.y;
    const unsigned row_blocks = static_cast<unsigned>(call.columns) / ak::kBlockWeights;
    const unsigned first_row = blockIdx.x * kRows;
    const unsigned last_row = call.rows - 1;
    const auto* weights = reinterpret_cast<const ak::Block*>(call.weights);
    const unsigned lane_row = threadIdx.x / 4;

    // Spare warps repeat the last block and spare lanes the last row. Their results are dropped.
    const unsigned block = min(warp, row_blocks - 1);
    prefetch_and_wait(call);
    const LaneValues values = LaneValues::load(call.x + block * ak::kBlockWeights);
    const unsigned offset = min(first_row + lane_row, last_row) * row_blocks + block;
    const RowChunks chunks = RowChunks::load(reinterpret_cast<const uint4*>(weights + offset));

    const BlockDigits x(values, shared.exchanges[warp]);
    const float sum = multiply(chunks, x);
    if (quarter() == 0) shared.partials[lane_row][warp] = warp < row_blocks ? sum : 0.0f;

    __syncthreads();
    const unsigned row = warp * 32 + threadIdx.x;
    if (row < kRows && first_row + row <= last_row) {
      call.y[first_row + row] = sum_of<kDirectWarps>(shared.partials[row]);
    }
  }

 private:
  struct Shared {
    DigitPlanes exchanges[kDirectWarps];
    alignas(16) float partials[kRows][kDirectWarps | 4];  // Padded against bank conflicts.
  };

  // Brings the rows and x into the L2 cache while the previous launch is at work. The next launch
  // starts only after the wait: any earlier, and some multiprocessors get two of its blocks.
  __device__ static void prefetch_and_wait(const ak::Call& call) {
    const int row_bytes =
        static_cast<unsigned>(call.columns) / ak::kBlockWeights * sizeof(ak::Block);
    const int first_row = blockIdx.x * kRows;
    if (threadIdx.y == 0 && threadIdx.x == 0) {
      if (blockIdx.x % 32 == 0) ptx::prefetch_l2_bulk(call.x, call.columns * sizeof(float));
      const int bytes = min(kRows, call.rows - first_row) * row_bytes;
      ptx::prefetch_l2_bulk_evict_first(call.weights + first_row * row_bytes, bytes);
    }
    __syncwarp();
    ptx::griddepcontrol_wait();
    ptx::griddepcontrol_launch_dependents();
  }
};
