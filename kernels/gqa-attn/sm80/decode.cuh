#pragma once

// Decode and other calls with few queries. The keys of a tile are split among several blocks, and
// every warp streams its own through shared memory, with no barrier on the way.

#include "decode_accumulator.cuh"
#include "decode_exchange.cuh"

namespace decode {

constexpr int kWarps = 4;   // knob: 2 4 8
constexpr int kStages = 2;  // knob: 1 2 3
// The share of the multiprocessors that one wave aims at.
constexpr int kFillPercent = 100;  // knob: 50 80 100

using Tile = QueryTile<kRows>;

struct Stage {
  Matrix<kStepKeys> keys;
  Matrix<kStepKeys> values;
};

struct Shared {
  union WarpMemory {
    Stage stages[kStages];
    Partial partials[kRows];
  } warps[kWarps];
  Matrix<kRows> q;
  Exchange exchange;
};

__host__ __device__ inline int count_splits(long long tiles, int keys, const ak::Gpu& gpu) {
  // One wave of blocks if the tiles fit. Otherwise several, so that a thin last one costs little.
  constexpr int kWaves = 4;
  const bool fits = tiles <= gpu.multiprocessors;
  const int blocks = gpu.multiprocessors * (fits ? kFillPercent : 100 * kWaves) / 100;
  const int least_keys = kWarps * kStepKeys * (fits ? 1 : 8);
  int splits = 1;
  while (splits < kMostSplits && splits * least_keys < keys && tiles * (splits + 1) <= blocks) {
    ++splits;
  }
  return splits;
}

__host__ __device__ inline void plan(const ak::Problem& problem, const ak::Gpu& gpu,
                                     ak::Plan& plan) {
  const int entry_tiles = ak::kKvHeads * Tile::tiles_per_head(problem);
  const long long tiles = 1LL * problem.batch * entry_tiles;
  const int splits = count_splits(tiles, problem.kv_len, gpu);
  plan.scratch_bytes = Exchange::scratch_bytes(tiles, splits);
  plan.launch<"decode_attention">({
      .grid = grid_over_batch(entry_tiles * splits, problem.batch),
      .block = kWarps * 32,
      .shared_bytes = sizeof(Shared),
      .args = {splits},
  });
}

extern "C" __global__ void __launch_bounds__(kWarps * 32)
    decode_attention(const __grid_constant__ ak::Call call) {
  extern __shared__ __align__(128) uint8_t decode_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(decode_memory);
  if (batch_index() >= call.batch) return;
  const unsigned splits = call.args[0];
  const Tile tile(call, blockIdx.x / splits);
  const int warp = ptx::warp_index();
  Stage* const stages = shared.warps[warp].stages;

  // The warps of all splits take steps in turn, so that they stay near each other in memory.
  const int first_key = (blockIdx.x % splits * kWarps + warp) * kStepKeys;
  const int key_stride = splits * kWarps * kStepKeys;
  tile.copy_queries<kWarps * 32>(shared.q);
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) {
    const int key = first_key + stage * key_stride;
    tile.copy_keys<32>(stages[stage].keys, call.k, call.k_strides, key);
    tile.copy_keys<32>(stages[stage].values, call.v, call.v_strides, key);
  }
  ptx::cp_async_wait_group<2 * kStages>();
  __syncthreads();

  Accumulator accumulator(shared.q);
  const int own_row = threadIdx.x % 32 / 4;
  const int seen[2] = {tile.keys_seen_by(own_row), tile.keys_seen_by(own_row + 8)};
  int stage = 0;
  for (int key = first_key; key < call.kv_len; key += key_stride) {
    const int next_key = key + kStages * key_stride;
    ptx::cp_async_wait_group<2 * kStages - 1>();
    __syncwarp();
    accumulator.compute_p(stages[stage].keys, {seen[0] - key, seen[1] - key});
    __syncwarp();
    tile.copy_keys<32>(stages[stage].keys, call.k, call.k_strides, next_key);
    ptx::cp_async_wait_group<2 * kStages - 1>();
    __syncwarp();
    accumulator.add_pv(stages[stage].values);
    __syncwarp();
    tile.copy_keys<32>(stages[stage].values, call.v, call.v_strides, next_key);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
  accumulator.store(shared.warps[warp].partials, tile.rows);
  __syncthreads();

  const auto share_of = [&](int row) {
    return merge<kWarps>(kWarps, [&](int i) { return &shared.warps[i].partials[row]; });
  };
  const auto write = [&](int row, const Share& share) {
    share.write(call.out + tile.offset(call.out_strides, row));
  };
  const int rows = threadIdx.x % 32 < kShares ? tile.rows : 0;
  if (splits > 1) return shared.exchange.finish<kWarps>(call, rows, warp, share_of, write);
  for (int row = warp; row < rows; row += kWarps) write(row, share_of(row));
}

}  // namespace decode
