#pragma once

// Prefill and appends: one persistent block per multiprocessor, with a producer thread and two
// consumer warpgroups, as in FlashAttention-3.

#include "prefill_consumer.cuh"

namespace prefill {

constexpr int kProducerWarps = 4;  // Registers are handed over a whole warpgroup at a time.
constexpr int kThreads = (kProducerWarps + kConsumerWarps) * 32;
constexpr int kProducerRegisters = 24;
constexpr int kConsumerRegisters = 240;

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

__host__ __device__ inline void launch(const ak::Problem& problem, const ak::Gpu& gpu,
                                       const Config& config, ak::Plan& plan) {
  const auto add_query_map = [&](ak::Tensor tensor, const ak::Strides& strides, int box_rows) {
    plan.add_tensor_map(map_of(tensor, strides, problem.batch, problem.q_len, ak::kQHeads,
                               box_rows / kTileHeads, kTileHeads));
  };
  const auto add_key_map = [&](ak::Tensor tensor, const ak::Strides& strides) {
    plan.add_tensor_map(map_of(tensor, strides, problem.batch, problem.kv_len, ak::kKvHeads,
                               kBlockKeys / config.cluster, 1));
  };
  add_query_map(ak::Tensor::q, problem.q_strides, kTileRows);
  add_key_map(ak::Tensor::k, problem.k_strides);
  add_key_map(ak::Tensor::v, problem.v_strides);
  add_query_map(ak::Tensor::out, problem.out_strides, 16);

  const int strips = count_strips(problem, config.splits);
  const int strip_tiles = tiles_per_strip(problem, config.cluster);
  const int section_strips = strips_per_section(problem, config.splits);
  const int sections = ak::ceil_div(strips, section_strips);
  const int clusters = gpu.multiprocessors / config.cluster;
  // The static scheduler needs sections that last for several rounds.
  const bool is_dynamic = sections > 1 && count_tiles(problem, config) > clusters &&
                          section_strips * strip_tiles < 4 * clusters;
  plan.launch<"prefill_attention">({
      .grid = smaller(count_tiles(problem, config), clusters) * config.cluster,
      .block = kThreads,
      .shared_bytes = sizeof(Shared),
      .cluster = config.cluster,
      .args = {config.splits, strip_tiles, section_strips, sections, is_dynamic},
  });
  combine::launch(problem, config.splits, plan);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    prefill_attention(const __grid_constant__ ak::Call call,
                      const __grid_constant__ ak::TensorMaps maps) {
  extern __shared__ __align__(1024) uint8_t prefill_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(prefill_memory);
  const int warp = ptx::warp_index();
  if (warp == 0 && ptx::elect_sync()) shared.init_barriers();
  if (warp == 1 && ptx::elect_sync()) {
    for (int map = kMapQ; map <= kMapOut; ++map) ptx::prefetch_tensormap(maps.map[map]);
  }
  if (call.args[kArgSplits] > 1) ptx::griddepcontrol_launch_dependents();
  ptx::cluster_arrive_relaxed();
  const Tile first_tile = tile_at(call, cluster_index());
  ptx::cluster_wait();

  if (warp < kProducerWarps) {
    ptx::setmaxnreg_dec<kProducerRegisters>();
    if (warp == 0 && ptx::elect_sync()) Producer(maps, shared).run(call, first_tile);
  } else {
    ptx::setmaxnreg_inc<kConsumerRegisters>();
    Consumer(call, maps, shared, warp - kProducerWarps).run();
    // A block must outlive its neighbour's last arrival on its barriers.
    ptx::cluster_arrive_relaxed();
    ptx::cluster_wait();
  }
}

}  // namespace prefill
