// A matrix product for Hopper: one persistent block per multiprocessor, with a loading thread and
// two warpgroups of workers. The tensor maps give zeros beyond the edges and drop what is stored
// there.
#include <autokernel/kernel.cuh>

#include "worker.cuh"

constexpr int kLoaderWarps = 4;  // Registers are handed over a whole warpgroup at a time.
constexpr int kThreads = (kLoaderWarps + kWorkerWarps) * 32;
constexpr int kLoaderRegisters = 40;
constexpr int kWorkerRegisters = 232;

constexpr int kWide = 256;
constexpr int kNarrow = 128;
// The time that a narrow tile takes, in hundredths of a wide one's.
constexpr int kNarrowCost = 58;

constexpr int kPromotionBytes = 128;  // knob: 0 128 256

__host__ __device__ inline ak::TensorMapConfig map_of(ak::Tensor tensor, long long rows,
                                                      long long columns, int box_rows) {
  return {.tensor = tensor,
          .element_bytes = 2,
          .rank = 2,
          .dims = {columns, rows},
          .stride_bytes = {2 * columns},
          .box = {kPanelColumns, box_rows},
          .swizzle_bytes = 128,
          .l2_promotion_bytes = kPromotionBytes};
}

template <int kTileColumns>
__host__ __device__ int rounds_of(const ak::Problem& problem, const ak::Gpu& gpu) {
  const int clusters_at_once = gpu.multiprocessors < kCluster ? 1 : gpu.multiprocessors / kCluster;
  return ak::ceil_div(Tiles<kTileColumns>(problem).count(), clusters_at_once);
}

template <int kTileColumns, ak::KernelName kName>
__host__ __device__ void plan_tiles(const ak::Problem& problem, const ak::Gpu& gpu,
                                    ak::Plan& plan) {
  plan.add_tensor_map(map_of(ak::Tensor::a, problem.m, problem.k, kTileRows));
  plan.add_tensor_map(map_of(ak::Tensor::b, problem.n, problem.k, kTileColumns / kCluster));
  plan.add_tensor_map(map_of(ak::Tensor::c, problem.m, problem.n, 16));
  // No more clusters than it takes to finish in as many rounds.
  const int clusters =
      ak::ceil_div(Tiles<kTileColumns>(problem).count(), rounds_of<kTileColumns>(problem, gpu));
  plan.launch<kName>({.grid = clusters * kCluster,
                      .block = kThreads,
                      .shared_bytes = sizeof(Shared<kTileColumns>),
                      .cluster = kCluster});
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  if (kNarrowCost * rounds_of<kNarrow>(problem, gpu) < 100 * rounds_of<kWide>(problem, gpu)) {
    plan_tiles<kNarrow, "gemm_narrow">(problem, gpu, plan);
  } else {
    plan_tiles<kWide, "gemm_wide">(problem, gpu, plan);
  }
}

template <int kTileColumns>
__device__ void multiply_tiles(const ak::Call& call, const ak::TensorMaps& maps) {
  extern __shared__ __align__(1024) uint8_t memory[];
  auto& shared = *reinterpret_cast<Shared<kTileColumns>*>(memory);
  // Through a shuffle, which tells the compiler that all lanes agree.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  if (warp == 0 && is_elected()) shared.init_barriers();
  if (warp == 1 && is_elected()) {
    for (int map = kMapA; map <= kMapC; ++map) prefetch_map(maps.map[map]);
  }
  cluster_arrive();
  cluster_wait();

  if (warp < kLoaderWarps) {
    shrink_registers<kLoaderRegisters>();
    if (warp == 0 && is_elected()) load_tiles(call, maps, shared);
  } else {
    grow_registers<kWorkerRegisters>();
    Worker<kTileColumns>(maps, shared, warp - kLoaderWarps).run(call);
    // A block must outlive its neighbour's last arrival on its barriers.
    cluster_arrive();
    cluster_wait();
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    gemm_wide(const __grid_constant__ ak::Call call, const __grid_constant__ ak::TensorMaps maps) {
  multiply_tiles<kWide>(call, maps);
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    gemm_narrow(const __grid_constant__ ak::Call call,
                const __grid_constant__ ak::TensorMaps maps) {
  multiply_tiles<kNarrow>(call, maps);
}
