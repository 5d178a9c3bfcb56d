#pragma once

// For up to 8 rows on each multiprocessor, where only the time from the end of the previous launch
// counts. Addresses are worked out and the weights brought into the L2 cache before that. A warp
// has one block of each row, which it then loads straight into registers.

#include "prepared_digits.cuh"
#include "product.cuh"

constexpr int kDirectWarps = 16;  // And so the most blocks in a row.

class Direct {
 public:
  static constexpr int kRows = kHalfTileRows;

  // A block on every multiprocessor, or some would get two of the next launch.
  __host__ __device__ static ak::LaunchConfig config(const ak::Gpu& gpu) {
    return {.grid = gpu.multiprocessors,
            .block = {32, kDirectWarps},
            .shared_bytes = sizeof(Shared),
            .dependent = true};
  }

  __device__ static void multiply_rows(const ak::Call& call) {
    extern __shared__ __align__(128) uint4 memory[];
    auto& shared = *reinterpret_cast<Shared*>(memory);
    ptx::griddepcontrol_launch_dependents();
    const unsigned warp = threadIdx.y, lane = threadIdx.x;
    const unsigned row_blocks = static_cast<unsigned>(call.columns) / ak::kBlockWeights;
    const unsigned first_row = blockIdx.x * kRows;
    const unsigned last_row = call.rows - 1;
    if (warp == 0 && lane == 0) prefetch(call, first_row, row_blocks);

    // Spare warps repeat the last block and spare lanes the last row. Their results are dropped.
    const unsigned block = min(warp, row_blocks - 1);
    const auto* chunks = reinterpret_cast<const uint4*>(call.weights) +
                         (min(first_row + lane / 4, last_row) * row_blocks + block) * kBlockChunks;
    const float* x_block = call.x + block * ak::kBlockWeights;
    float* y = call.y + min(first_row + lane % kRows, last_row);
    const PreparedExchange exchange(shared.exchanges[warp]);
    const Pinned<float> partial(&shared.partials[lane / 4][warp]);
    if (warp == 1 && lane == 0) {
      ptx::prefetch_l2(chunks);
      ptx::prefetch_l2(y);
    }
    __syncwarp();
    ptx::pmevent();  // Keeps the work above ahead of the wait.
    ptx::griddepcontrol_wait();

    const LaneValues values = LaneValues::load(x_block);
    const RowChunks row = RowChunks::load(chunks);
    const float sum = multiply(row, exchange.convert(values));
    if (quarter() == 0) *partial.get() = warp < row_blocks ? sum : 0.0f;
    __syncthreads();
    if (warp == 0 && lane < kRows && first_row + lane <= last_row) {
      *y = sum_of<kDirectWarps>(shared.partials[lane]);
    }
  }

 private:
  struct Shared {
    PreparedExchange::Memory exchanges[kDirectWarps];
    alignas(16) float partials[kRows][kDirectWarps | 4];  // Padded against bank conflicts.
  };

  __device__ static void prefetch(const ak::Call& call, int first_row, int row_blocks) {
    const int row_bytes = row_blocks * sizeof(ak::Block);
    const int bytes = min(kRows, call.rows - first_row) * row_bytes;
    if (bytes <= 0) return;
    if (blockIdx.x % 32 == 0) ptx::prefetch_l2_bulk(call.x, call.columns * sizeof(float));
    ptx::prefetch_l2_bulk_evict_first(call.weights + first_row * row_bytes, bytes);
  }
};
