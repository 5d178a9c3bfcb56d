#pragma once

// For a matrix so small that only latency counts. A warp has one block of each row, and asks for
// all of its weights at once, straight into registers.

#include "product.cuh"

constexpr int kDirectWarps = 16;  // And so the most blocks in a row.

// A thread block of kRows rows.
template <int kRows>
class Direct {
 public:
  __host__ __device__ static ak::LaunchConfig config(const ak::Problem& problem) {
    return {.grid = ak::ceil_div(problem.rows, kRows),
            .block = {32, kDirectWarps},
            .shared_bytes = sizeof(Shared)};
  }

  __device__ static void multiply_rows(const ak::Call& call) {
    extern __shared__ __align__(128) uint4 memory[];
    auto& shared = *reinterpret_cast<Shared*>(memory);
    const unsigned warp = threadIdx.y;
    const unsigned row_blocks = static_cast<unsigned>(call.columns) / ak::kBlockWeights;
    const unsigned first_row = blockIdx.x * kRows;
    const unsigned last_row = call.rows - 1;
    const auto* weights = reinterpret_cast<const ak::Block*>(call.weights);
    const auto lane_row = [](int pass) { return pass * kHalfTileRows + threadIdx.x / 4; };

    // Spare warps repeat the last block and spare lanes the last row. Their results are dropped.
    const unsigned block = min(warp, row_blocks - 1);
    const LaneValues values = LaneValues::load(call.x + block * ak::kBlockWeights);
    RowChunks loaded[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const unsigned offset = min(first_row + lane_row(pass), last_row) * row_blocks + block;
      loaded[pass] = RowChunks::from_global(reinterpret_cast<const uint4*>(weights + offset));
    }

    const BlockDigits x(values, shared.exchanges[warp]);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const float sum = multiply(loaded[pass], x);
      if (quarter() == 0) shared.partials[lane_row(pass)][warp] = warp < row_blocks ? sum : 0.0f;
    }

    __syncthreads();
    const unsigned row = warp * 32 + threadIdx.x;
    if (row < kRows && first_row + row <= last_row) {
      call.y[first_row + row] = sum_of<kDirectWarps>(shared.partials[row]);
    }
  }

 private:
  static constexpr int kPasses = kRows / kHalfTileRows;

  struct Shared {
    DigitPlanes exchanges[kDirectWarps];
    alignas(16) float partials[kRows][kDirectWarps | 4];  // Padded against bank conflicts.
  };
};
