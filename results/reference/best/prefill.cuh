#pragma once

// Prefill: one persistent block per multiprocessor, with a loading thread and two warpgroups of
// workers.

#include "prefill_worker.cuh"

namespace prefill {

constexpr int kLoaderWarps = 4;  // Registers are handed over a whole warpgroup at a time.
constexpr int kThreads = (kLoaderWarps + kWorkerWarps) * 32;
constexpr int kLoaderRegisters = 24;
constexpr int kWorkerRegisters = 240;

// The map ends at `tokens`, so whatever a cache holds beyond them reads as zeros.
__host__ __device__ inline ak::TensorMapConfig map_of(ak::Tensor tensor, const ak::Strides& strides,
                                                      int batch, int tokens, int heads,
                                                      int box_tokens, int box_heads) {
  return {.tensor = tensor,
          .element_bytes = 2,
          .rank = 4,
          .dims = {ak::kHeadDim, heads, tokens, batch},
          .stride_bytes = {2 * strides.head, 2 * strides.token, 2 * strides.batch},
          .box = {kPanelChannels, box_heads, box_tokens, 1},
          .swizzle_bytes = 128,
          .l2_promotion_bytes = 128};
}

__host__ __device__ inline void plan(const ak::Problem& problem, const ak::Gpu& gpu,
                                     ak::Plan& plan) {
  const auto add_query_map = [&](ak::Tensor tensor, const ak::Strides& strides, int box_rows) {
    plan.add_tensor_map(map_of(tensor, strides, problem.batch, problem.q_len, ak::kQHeads,
                               box_rows / kTileHeads, kTileHeads));
  };
  const auto add_key_map = [&](ak::Tensor tensor, const ak::Strides& strides) {
    plan.add_tensor_map(map_of(tensor, strides, problem.batch, problem.kv_len, ak::kKvHeads,
                               kBlockKeys / kCluster, 1));
  };
  add_query_map(ak::Tensor::q, problem.q_strides, kTileRows);
  add_key_map(ak::Tensor::k, problem.k_strides);
  add_key_map(ak::Tensor::v, problem.v_strides);
  add_query_map(ak::Tensor::out, problem.out_strides, 16);

  const int strips = problem.batch * kStripsPerBatch;
  const int section_strips = strips_per_section(problem);
  const long long tiles = 1LL * strips * ak::ceil_div(problem.q_len, kClusterTokens);
  const int clusters = gpu.multiprocessors / kCluster;
  plan.launch<"prefill_attention">({
      .grid = (tiles < clusters ? tiles : clusters) * kCluster,
      .block = kThreads,
      .shared_bytes = sizeof(Shared),
      .cluster = kCluster,
      .args = {section_strips, ak::ceil_div(strips, section_strips)},
  });
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    prefill_attention(const __grid_constant__ ak::Call call,
                      const __grid_constant__ ak::TensorMaps maps) {
  extern __shared__ __align__(1024) uint8_t prefill_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(prefill_memory);
  const int warp = warp_index();
  if (warp == 0 && is_elected()) shared.init_barriers();
  if (warp == 1 && is_elected()) {
    for (int map = kMapQ; map <= kMapOut; ++map) prefetch_map(maps.map[map]);
  }
  cluster_arrive();
  const Tile first_tile = tile_of_round(call, 0);
  cluster_wait();

  if (warp < kLoaderWarps) {
    shrink_registers<kLoaderRegisters>();
    if (warp == 0 && is_elected()) Loader(maps, shared).run(call, first_tile);
  } else {
    grow_registers<kWorkerRegisters>();
    Worker(call, maps, shared, warp - kLoaderWarps).run();
    // A block must outlive its neighbour's last arrival on its barriers.
    cluster_arrive();
    cluster_wait();
  }
}

}  // namespace prefill
