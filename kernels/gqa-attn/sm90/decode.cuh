#pragma once

// Decode and other calls with few queries, which are bound by memory and by latency.
//
// Every warp streams its own keys through shared memory, with no barrier on the way. A tile's keys
// are dealt to the warps of a block, the blocks of a cluster, and the splits that combine.cuh
// merges.

#include "combine.cuh"
#include "decode_accumulator.cuh"
#include "decode_cluster.cuh"

namespace decode {

constexpr int kMostWarps = kMergeWidth;
constexpr int kMostTileRows = 16;
constexpr int kMostRowTiles = 128;  // Each reads all of K and V, so more never pay.

struct Stage {
  Matrix<kStepKeys> k;
  Matrix<kStepKeys> v;
};

constexpr int kStepBytes = sizeof(Stage);
constexpr int kStages = 16 * 1024 / kStepBytes;

union WarpMemory {
  Stage stages[kStages];
  Partial partials[kMostTileRows];
};

struct Config {
  int warps;
  int cluster;
  int splits;
};

__host__ __device__ inline int rows_per_kv_head(const ak::Problem& problem) {
  return problem.q_len * ak::kGroup;
}

__host__ __device__ inline int row_tiles(const ak::Problem& problem) {
  return ak::ceil_div(rows_per_kv_head(problem), kMostTileRows);
}

__host__ __device__ inline long long count_tiles(const ak::Problem& problem) {
  return 1LL * problem.batch * ak::kKvHeads * row_tiles(problem);
}

// Shared memory holds Q, then each warp's memory, then a cluster's inbox.
template <int kRows>
__host__ __device__ int shared_bytes(const Config& config) {
  return sizeof(Matrix<kRows>) + config.warps * sizeof(WarpMemory) +
         (config.cluster > 1 ? sizeof(Inbox<kRows>) : 0);
}

template <int kRows, ak::KernelName kName>
__host__ __device__ void launch_tiles(const ak::Problem& problem, const Config& config,
                                      ak::Plan& plan) {
  plan.launch<kName>({
      .grid = {count_tiles(problem) * config.cluster, config.splits},
      .block = config.warps * 32,
      .shared_bytes = shared_bytes<kRows>(config),
      .cluster = config.cluster,
      .args = {row_tiles(problem)},
  });
}

__host__ __device__ inline void launch(const ak::Problem& problem, const Config& config,
                                       ak::Plan& plan) {
  const int rows = rows_per_kv_head(problem);
  if (rows <= 4) {
    launch_tiles<4, "decode_4_rows">(problem, config, plan);
  } else if (rows <= 8) {
    launch_tiles<8, "decode_8_rows">(problem, config, plan);
  } else {
    launch_tiles<16, "decode_16_rows">(problem, config, plan);
  }
  combine::launch(problem, config.splits, plan);
}

// KV heads vary fastest, since they are neighbours in memory.
template <int kRows>
__device__ QueryTile<kRows> tile_of_cluster(const ak::Call& call) {
  const unsigned tiles = kRows == kMostTileRows ? call.args[0] : 1;
  const unsigned index = cluster_index();
  const int first_row = index / ak::kKvHeads % tiles * kRows;
  return {.batch = static_cast<int>(index / ak::kKvHeads / tiles),
          .kv_head = static_cast<int>(index % ak::kKvHeads),
          .first_row = first_row,
          .rows = min(kRows, rows_per_kv_head(call) - first_row)};
}

template <int kRows>
__device__ void attend(const ak::Call& call) {
  extern __shared__ __align__(128) uint8_t decode_memory[];
  const int warp = ptx::warp_index();
  const int warps = blockDim.x / 32;
  const int cluster = cluster_size();
  const int splits = gridDim.y;
  auto& q = *reinterpret_cast<Matrix<kRows>*>(decode_memory);
  auto* const of_warps = reinterpret_cast<WarpMemory*>(&q + 1);
  auto& inbox = *reinterpret_cast<Inbox<kRows>*>(of_warps + warps);
  Stage* const stages = of_warps[warp].stages;
  const QueryTile<kRows> tile = tile_of_cluster<kRows>(call);

  // All of a tile's warps take steps in turn, so that they stay near each other in memory.
  const int first_key = ((blockIdx.y * cluster + cluster_rank()) * warps + warp) * kStepKeys;
  const int key_stride = splits * cluster * warps * kStepKeys;
  int keys_left = call.kv_len - first_key;
  Stream k(call.k, call.k_strides, tile.batch, tile.kv_head, first_key, key_stride);
  Stream v(call.v, call.v_strides, tile.batch, tile.kv_head, first_key, key_stride);
  tile.load(call, q);
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) {
    k.load_step(stages[stage].k, keys_left - stage * key_stride);
    v.load_step(stages[stage].v, keys_left - stage * key_stride);
  }

  // What the epilogue needs is prepared while the first loads are under way.
  if (splits > 1) ptx::griddepcontrol_launch_dependents();
  if (cluster > 1) {
    if (threadIdx.x == 0) inbox.open(tile.rows);
    ptx::cluster_arrive_relaxed();
  }
  const auto out_offset_of = [&](int row) {
    return call.out_strides.offset(tile.batch, tile.token(row), tile.head(row));
  };
  int own_row = warp * cluster + cluster_rank();
  long long out_offset = out_offset_of(own_row);
  ptx::pin(out_offset);
  ptx::cp_async_wait_group<2 * kStages>();
  __syncthreads();

  Accumulator<kRows> accumulator(q, tile, call.q_len);
  int stage = 0;
#pragma unroll 1
  for (; keys_left > 0; keys_left -= key_stride) {
    const int keys_left_at_refill = keys_left - kStages * key_stride;
    ptx::cp_async_wait_group<2 * kStages - 1>();
    __syncwarp();
    accumulator.compute_p(stages[stage].k, keys_left);
    __syncwarp();
    k.load_step(stages[stage].k, keys_left_at_refill);
    ptx::cp_async_wait_group<2 * kStages - 1>();
    __syncwarp();
    accumulator.add_pv(stages[stage].v);
    __syncwarp();
    v.load_step(stages[stage].v, keys_left_at_refill);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
  accumulator.store(of_warps[warp].partials);
  if (cluster > 1) ptx::cluster_wait();  // After this, all inboxes are open.
  __syncthreads();

  const auto merge_warps = [&](int row) {
    return merge(&of_warps[0].partials[row], warps, sizeof(WarpMemory));
  };
  if (cluster > 1) {
#pragma unroll 1
    for (int row = warp; row < tile.rows; row += warps) inbox.send(row, merge_warps(row));
  }
#pragma unroll 1
  while (own_row < tile.rows) {
    const Slice slice = cluster > 1 ? inbox.receive(own_row) : merge_warps(own_row);
    if (splits == 1) {
      slice.store_normalised(call.out + out_offset);
    } else {
      slice.store(combine::partials_of(call, splits, tile.batch, tile.token(own_row),
                                       tile.head(own_row))[blockIdx.y]);
    }
    own_row += warps * cluster;
    out_offset = out_offset_of(own_row);
  }
}

extern "C" __global__ void __launch_bounds__(kMostWarps * 32, 1)
    decode_4_rows(const __grid_constant__ ak::Call call) {
  attend<4>(call);
}

extern "C" __global__ void __launch_bounds__(kMostWarps * 32, 1)
    decode_8_rows(const __grid_constant__ ak::Call call) {
  attend<8>(call);
}

extern "C" __global__ void __launch_bounds__(kMostWarps * 32, 1)
    decode_16_rows(const __grid_constant__ ak::Call call) {
  attend<16>(call);
}

}  // namespace decode
