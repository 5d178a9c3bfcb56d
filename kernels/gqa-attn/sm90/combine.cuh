#pragma once

// Split-KV across the card: each split leaves a Partial per query row in scratch, and a second
// kernel merges them. It is a dependent launch, so its start overlaps the first kernel.

#include "partial.cuh"

namespace combine {

constexpr int kWarps = kMergeWidth;
constexpr int kMostSplits = kWarps * kMergeWidth;

__host__ __device__ inline long long rows_of(const ak::Problem& problem) {
  return 1LL * problem.batch * problem.q_len * ak::kQHeads;
}

__host__ __device__ inline long long scratch_bytes(const ak::Problem& problem, int splits) {
  return splits == 1 ? 0 : rows_of(problem) * splits * sizeof(Partial);
}

// A row's partials are neighbours, in the order of their splits.
__device__ inline Partial* partials_of(const ak::Call& call, int splits, int batch, int token,
                                       int head) {
  return static_cast<Partial*>(call.scratch) +
         ((batch * call.q_len + token) * ak::kQHeads + head) * splits;
}

// Follows the launch that writes the partials.
__host__ __device__ inline void launch(const ak::Problem& problem, int splits, ak::Plan& plan) {
  if (splits == 1) return;
  const int row_warps = ak::ceil_div(splits, kMergeWidth);
  const int block_rows = kWarps / row_warps;
  plan.scratch_bytes = scratch_bytes(problem, splits);
  plan.launch<"combine_splits">({
      .grid = ak::ceil_div(rows_of(problem), block_rows),
      .block = {32, row_warps, block_rows},
      .dependent = true,
      .args = {splits},
  });
}

extern "C" __global__ void __launch_bounds__(kWarps * 32)
    combine_splits(const __grid_constant__ ak::Call call) {
  __shared__ Partial of_warps[kWarps];
  const int splits = call.args[0];
  const int first_split = threadIdx.y * kMergeWidth;
  // Warps past the last row repeat it, and store nothing.
  const unsigned own_row = blockIdx.x * blockDim.z + threadIdx.z;
  const unsigned row = min(own_row, static_cast<unsigned>(rows_of(call)) - 1);
  const int head = row % ak::kQHeads;
  const int token = row / ak::kQHeads % call.q_len;
  const int batch = row / ak::kQHeads / call.q_len;
  long long out_offset = call.out_strides.offset(batch, token, head);
  ptx::pin(out_offset);

  ptx::griddepcontrol_wait();
  Slice slice =
      merge(partials_of(call, splits, batch, token, head) + first_split, splits - first_split);
  if (blockDim.y > 1) {
    Partial* const of_row = of_warps + threadIdx.z * blockDim.y;
    slice.store(of_row[threadIdx.y]);
    __syncthreads();
    if (threadIdx.y > 0) return;
    slice = merge(of_row, blockDim.y);
  }
  if (row == own_row) slice.store_normalised(call.out + out_offset);
}

}  // namespace combine
