#pragma once

// Prefill: a block takes one tile of queries and walks its keys from the diagonal back to key 0.

#include "prefill_accumulator.cuh"

namespace prefill {

constexpr int kThreads = kWarps * 32;

struct Shared {
  Matrix<kTileRows> q;
  Matrix<kBlockKeys> keys;
  Matrix<kBlockKeys> values;
};

__host__ __device__ inline void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"prefill_attention">({
      .grid = grid_over_batch(1LL * ak::kKvHeads * Tile::tiles_per_head(problem), problem.batch),
      .block = kThreads,
      .shared_bytes = sizeof(Shared),
  });
}

extern "C" __global__ void __launch_bounds__(kThreads)
    prefill_attention(const __grid_constant__ ak::Call call) {
  extern __shared__ __align__(128) uint8_t prefill_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(prefill_memory);
  if (batch_index() >= call.batch) return;
  const Tile tile(call, blockIdx.x);
  const int diagonal_key = (tile.keys_seen_by(tile.rows - 1) - 1) & -kBlockKeys;
  tile.copy_queries<kThreads>(shared.q);
  tile.copy_keys<kThreads>(shared.keys, call.k, call.k_strides, diagonal_key);

  // V arrives during S = Q K^T, and the next K during O += P V.
  Accumulator accumulator;
  for (int key = diagonal_key; key >= 0; key -= kBlockKeys) {
    ptx::cp_async_wait_group<0>();
    __syncthreads();
    tile.copy_keys<kThreads>(shared.values, call.v, call.v_strides, key);
    accumulator.compute_scores(shared.q, shared.keys);
    ptx::cp_async_wait_group<0>();
    __syncthreads();
    tile.copy_keys<kThreads>(shared.keys, call.k, call.k_strides, key - kBlockKeys);
    if (tile.keys_seen_by(0) < key + kBlockKeys) accumulator.mask(tile, key);
    accumulator.compute_p(kLogitScale);
    accumulator.add_pv(shared.values);
  }
  accumulator.store(tile, shared.q);
}

}  // namespace prefill
