#pragma once

// For up to 32 rows on each multiprocessor. Two calls fit there side by side: while one multiplies,
// the next brings its rows into the L2 cache. From there they come to shared memory in order,
// so that the tensor cores start on the first while the rest arrive.

#include "direct.cuh"

// Cycles between the prefetches of two rows. A burst would hold up the running call's loads.
constexpr int kPrefetchCycles = 120;  // knob: 0 80 120 150

// The rows of a thread block. There is exactly one block for each multiprocessor, so that each
// takes the place of one that has ended.
struct EvenShare {
  enum Arg { kLeastRows, kLongerBlocks };

  __host__ __device__ static ak::LaunchConfig config(const ak::Problem& problem, const ak::Gpu& gpu,
                                                     int shared_bytes) {
    return {.grid = gpu.multiprocessors,
            .block = {32, kDirectWarps},
            .shared_bytes = shared_bytes,
            .dependent = true,
            .args = {problem.rows / gpu.multiprocessors, problem.rows % gpu.multiprocessors}};
  }

  __device__ EvenShare(const ak::Call& call, int index)
      : first_row(index * call.args[kLeastRows] + min(index, call.args[kLongerBlocks])),
        rows(call.args[kLeastRows] + (index < call.args[kLongerBlocks])) {}

  int first_row;
  int rows;
};

class Staged {
 public:
  __host__ __device__ static ak::LaunchConfig config(const ak::Problem& problem,
                                                     const ak::Gpu& gpu) {
    return EvenShare::config(problem, gpu, sizeof(Shared));
  }

  __device__ static void multiply_rows(const ak::Call& call) {
    extern __shared__ __align__(128) uint4 memory[];
    auto& shared = *reinterpret_cast<Shared*>(memory);
    ptx::griddepcontrol_launch_dependents();
    const int warp = __shfl_sync(~0U, threadIdx.y, 0);
    const int index = blockIdx.x;
    const auto [first_row, rows] = EvenShare(call, index);
    const int row_blocks = static_cast<unsigned>(call.columns) / ak::kBlockWeights;
    const int row_bytes = row_blocks * sizeof(ak::Block);
    const unsigned char* weights = call.weights + first_row * row_bytes;
    // Spare warps repeat the last block. Their results are dropped.
    const int block = min(warp, row_blocks - 1);

    if (warp == 0 && ptx::elect_sync()) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        ptx::mbarrier_init(shared.barriers[pass], 1);
        const int pass_rows = max(0, min(kPassRows, rows - pass * kPassRows));
        ptx::mbarrier_arrive_expect_tx(shared.barriers[pass], pass_rows * row_bytes);
      }
      ptx::fence_mbarrier_init();
      if (index % 32 == 0) ptx::prefetch_l2_bulk(call.x, call.columns * sizeof(float));
      prefetch_rows(weights, rows, row_bytes);
    }
    __syncthreads();
    ptx::griddepcontrol_wait();

    const LaneValues values = LaneValues::load(call.x + block * ak::kBlockWeights);
    if (warp == 0 && ptx::elect_sync()) {
#pragma unroll
      for (int run = 0; run < 2 * kPasses; ++run) {
        const int run_rows = min(kRunRows, rows - run * kRunRows);
        if (run_rows <= 0) break;
        ptx::cp_async_bulk_evict_first(shared.runs[run], weights + run * kRunRows * row_bytes,
                                       run_rows * row_bytes, shared.barriers[run / 2]);
      }
    }
    __syncwarp();

    const BlockDigits x(values, shared.exchanges[warp]);
    // Neighbouring quads take their rows from different runs, and so from different banks.
    const int lane_run = threadIdx.x / 4 % 2;
    const int row_in_run = threadIdx.x / 8;
    const uint4* chunks = shared.runs[lane_run] + (row_in_run * row_blocks + block) * kBlockChunks;
    const int lane_row = lane_run * kRunRows + row_in_run;
    float* partial = &shared.partials[lane_row][warp];
#pragma unroll 1
    for (int pass = 0; pass < kPasses; ++pass) {
      ptx::mbarrier_wait(shared.barriers[pass], 0);
      const float sum = multiply(RowChunks::load(chunks), x);
      if (quarter() == 0) *partial = warp < row_blocks ? sum : 0.0f;
      chunks += 2 * kRunChunks;
      partial += kPassRows * kPartialStride;
    }

    __syncthreads();
    const int row = warp * 32 + threadIdx.x;
    if (row < rows) call.y[first_row + row] = sum_of<kDirectWarps>(shared.partials[row]);
  }

 private:
  static constexpr int kRows = 32;
  static constexpr int kPassRows = kHalfTileRows;
  static constexpr int kPasses = kRows / kPassRows;
  static constexpr int kRunRows = kPassRows / 2;  // A run of rows is one copy.
  // Both are padded against bank conflicts.
  static constexpr int kRunChunks = kRunRows * kDirectWarps * kBlockChunks + 4;
  static constexpr int kPartialStride = kDirectWarps + 4;

  struct Shared {
    uint4 runs[2 * kPasses][kRunChunks];
    DigitPlanes exchanges[kDirectWarps];
    alignas(16) float partials[kRows][kPartialStride];
    ptx::Mbarrier barriers[kPasses];
  };

  __device__ static void prefetch_rows(const unsigned char* weights, int rows, int row_bytes) {
    const unsigned start = clock();
#pragma unroll 1
    for (int row = 0; row < rows; ++row) {
      while (static_cast<unsigned>(clock()) - start < row * kPrefetchCycles) {
      }
      ptx::prefetch_l2_bulk_evict_first(weights + row * row_bytes, row_bytes);
    }
  }
};
