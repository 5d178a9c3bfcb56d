#pragma once

// On Hopper, prefill goes to the warpgroup MMA if a head is one or two whole panels.

#include "prefill.cuh"
#include "warpgroup_consumer.cuh"
#include "warpgroup_loader.cuh"
#include "warpgroup_scheduler.cuh"

namespace long_sequences {

constexpr int kLargestCluster = 2;  // knob: 1 2

constexpr bool kHasWarpgroups = ak::kHeadDim == 64 || ak::kHeadDim == 128;

__host__ __device__ inline int cluster_of(const ak::Problem& problem, const ak::Gpu& gpu) {
  const bool can_share =
      warpgroups::has_pieces(problem) && problem.max_q_len > warpgroups::kTileTokens;
  return can_share ? smaller(kLargestCluster, gpu.multiprocessors) : 1;
}

__host__ __device__ inline void divide(const ak::Problem& problem, const ak::Gpu& gpu,
                                       Division& division) {
  if (!kHasWarpgroups) return prefill::divide(problem, gpu, division);
  const int cluster = cluster_of(problem, gpu);
  prefill::divide_among(gpu.multiprocessors / cluster, cluster * warpgroups::kUsedRows, problem,
                        division);
}

__host__ __device__ inline void launch(const ak::Problem& problem, const ak::Gpu& gpu,
                                       const Division& division, ak::Plan& plan) {
  using namespace warpgroups;
  if (!kHasWarpgroups) return prefill::launch(problem, gpu, division, plan);
  plan.add_tensor_map(query_map(problem));
  if (has_pieces(problem)) {
    plan.add_tensor_map(piece_map(ak::Tensor::k, problem.k_layout));
    plan.add_tensor_map(piece_map(ak::Tensor::v, problem.v_layout));
  }
  const int cluster = cluster_of(problem, gpu);
  const int clusters = prefill::useful_blocks(gpu.multiprocessors / cluster, problem, division);
  ak::LaunchConfig config = division.config(clusters * cluster, kThreads, sizeof(Shared));
  config.cluster = cluster;
  plan.launch<"warpgroup_tiles">(config);
}

extern "C" __global__ void __launch_bounds__(warpgroups::kThreads, 1)
    warpgroup_tiles(const __grid_constant__ ak::Call call,
                    const __grid_constant__ ak::TensorMaps maps) {
  using namespace warpgroups;
  if constexpr (kHasWarpgroups) {
    extern __shared__ __align__(1024) uint8_t warpgroup_memory[];
    Shared& shared = *reinterpret_cast<Shared*>(warpgroup_memory);
    const int warp = ptx::warp_index();
    if (warp == 1 && ptx::elect_sync()) shared.init_barriers();
    if (warp == 2 && ptx::elect_sync()) {
      for (int map = kMapQ; map <= (has_pieces(call) ? kMapV : kMapQ); ++map)
        ptx::prefetch_tensormap(maps.map[map]);
    }
    ptx::cluster_arrive_relaxed();
    follow_previous_launch(call);
    ptx::cluster_wait();
    if (warp < kProducerWarps) {
      ptx::setmaxnreg_dec<kProducerRegisters>();
      if (warp == 0) {
        Scheduler(call, maps, shared).run();
      } else {
        Loader(call, maps, shared, warp - 1).run();
      }
    } else {
      ptx::setmaxnreg_inc<kConsumerRegisters>();
      Consumer(call, shared, warp - kProducerWarps).run();
      // The other block may still arrive at this one's barriers.
      ptx::cluster_arrive_relaxed();
      ptx::cluster_wait();
    }
  }
}

}  // namespace long_sequences
