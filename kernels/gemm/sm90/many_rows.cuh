#pragma once

// Many rows, where the tensor cores are the limit: one persistent block per multiprocessor, with a
// producer thread and two consumer warpgroups. The tensor maps give zeros beyond the edges and
// drop what is stored there.

#include "consumer.cuh"
#include "dynamic_shared.cuh"

constexpr int kProducerWarps = 4;  // Registers are handed over a whole warpgroup at a time.
constexpr int kProducerRegisters = 40;
constexpr int kConsumerRegisters = 232;

constexpr int kPromotionBytes = 128;  // knob: 0 128 256

struct ManyRows {
  static constexpr int kThreads = (kProducerWarps + kConsumerWarps) * 32;

  __host__ __device__ static int rounds(const ak::Problem& problem, const ak::Gpu& gpu) {
    const int clusters_at_once =
        gpu.multiprocessors < kCluster ? 1 : gpu.multiprocessors / kCluster;
    return ak::ceil_div(Tiles(problem).count(), clusters_at_once);
  }

  // The share of the card's MMAs, over those rounds, that falls inside c.
  __host__ __device__ static double utilization(const ak::Problem& problem, const ak::Gpu& gpu) {
    return 1.0 * problem.m * problem.n / (kTileRows * kTileColumns) / gpu.multiprocessors /
           rounds(problem, gpu);
  }

  __host__ __device__ static ak::LaunchConfig configure(const ak::Problem& problem,
                                                        const ak::Gpu& gpu, ak::Plan& plan) {
    const auto [m, n, k] = problem;
    plan.add_tensor_map(map_of(ak::Tensor::a, m, k, kTileRows, kPromotionBytes));
    plan.add_tensor_map(map_of(ak::Tensor::b, n, k, kTileColumns / kCluster, kPromotionBytes));
    plan.add_tensor_map(map_of(ak::Tensor::c, m, n, 16, kPromotionBytes));
    // No more clusters than it takes to finish in as many rounds.
    const int clusters = ak::ceil_div(Tiles(problem).count(), rounds(problem, gpu));
    return {.grid = clusters * kCluster,
            .block = kThreads,
            .shared_bytes = sizeof(Shared),
            .cluster = kCluster};
  }

  __device__ static void run(const ak::Call& call, const ak::TensorMaps& maps) {
    auto& shared = dynamic_shared<Shared>();
    const int warp = ptx::warp_index();
    if (warp == 0 && ptx::elect_sync()) shared.pipeline.init_barriers(kConsumerWarps * kCluster);
    if (warp == 1 && ptx::elect_sync()) {
      for (int map = kMapA; map <= kMapC; ++map) ptx::prefetch_tensormap(maps.map[map]);
    }
    ptx::cluster_arrive_relaxed();
    ptx::cluster_wait();

    if (warp < kProducerWarps) {
      ptx::setmaxnreg_dec<kProducerRegisters>();
      if (warp == 0 && ptx::elect_sync()) load_tiles(call, maps, shared);
    } else {
      ptx::setmaxnreg_inc<kConsumerRegisters>();
      Consumer(maps, shared, warp - kProducerWarps).run(call);
      // A block must outlive its neighbour's last arrival on its barriers.
      ptx::cluster_arrive_relaxed();
      ptx::cluster_wait();
    }
  }
};
