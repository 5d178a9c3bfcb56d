#pragma once

// Up to a few hundred rows, or any c that would leave much of the persistent tiles empty: one tile
// a block, sized to the problem, with a producer thread and a warpgroup for each 64 rows.
//
// The larger input passes through the L2 cache once: neighbouring blocks read the same rows of it
// at the same time, and it is evicted first.
//
// TMA loads are slow on rows beyond a tensor's end. So a box has just the tile's rows, and the
// last tiles move back to overlap their neighbours, which store the same values. What the MMAs
// make of the rest of a stage is never stored.

#include "cut.cuh"
#include "dynamic_shared.cuh"
#include "pipeline.cuh"

template <int kMostRows, int kMostColumns, int kStepPanels>
class SomeRows {
 public:
  static constexpr int kConsumers = kMostRows / 16;  // Warps. The producer's comes after them.
  static constexpr int kThreads = 32 * (kConsumers + 1);

  __host__ __device__ static Cut cut(const ak::Problem& problem, const ak::Gpu& gpu) {
    return cut_evenly(problem, kMostRows, kMostColumns, 16, gpu.multiprocessors);
  }

  // A step takes as long as moving its rows of a and b through shared memory.
  __host__ __device__ static long long cost(const ak::Problem& problem, const ak::Gpu& gpu) {
    return 1LL * cut(problem, gpu).waves * (kMostRows + kMostColumns);
  }

  __host__ __device__ static ak::LaunchConfig configure(const ak::Problem& problem,
                                                        const ak::Gpu& gpu, ak::Plan& plan) {
    const Cut tiles = cut(problem, gpu);
    const auto [m, n, k] = problem;
    const bool is_tall = m > n;
    plan.add_tensor_map(map_of(ak::Tensor::a, m, k, tiles.rows, is_tall ? 256 : 128));
    plan.add_tensor_map(map_of(ak::Tensor::b, n, k, tiles.columns, is_tall ? 128 : 256));
    return {.grid = 1LL * tiles.down * tiles.across,
            .block = kThreads,
            .shared_bytes = sizeof(TilePipeline),
            .args = {tiles.rows, tiles.columns, is_tall, is_tall ? tiles.across : tiles.down}};
  }

  __device__ static void run(const ak::Call& call, const ak::TensorMaps& maps) {
    const int warp = ptx::warp_index();
    if (warp == 0 && ptx::elect_sync()) {
      ptx::prefetch_tensormap(maps.map[kMapB]);
      ptx::prefetch_tensormap(maps.map[kMapA]);
    }
    SomeRows tile(call);
    if (warp == kConsumers && ptx::elect_sync()) tile.pipeline_.init_barriers(kConsumers);
    __syncthreads();

    if (warp == kConsumers) {
      if (ptx::elect_sync()) call.args[kArgIsTall] ? tile.load<true>(maps) : tile.load<false>(maps);
    } else {
      float accumulator[kMostColumns / 2];
      tile.multiply(warp, accumulator);
      tile.store(call, warp, accumulator);
    }
  }

 private:
  using TilePipeline = Pipeline<kMostRows, kMostColumns, kStepPanels, (226 << 10)>;
  // A problem is tall if a is its larger input. Neighbours share their rows of the larger.
  enum Arg { kArgIsTall = kArgColumns + 1, kArgNeighbours };

  __device__ explicit SomeRows(const ak::Call& call)
      : pipeline_(dynamic_shared<TilePipeline>()),
        rows_(call.args[kArgRows]),
        columns_(call.args[kArgColumns]),
        steps_(ak::ceil_div(static_cast<unsigned>(call.k), kStepPanels * kPanelColumns)) {
    const bool is_tall = call.args[kArgIsTall];
    const int inner = blockIdx.x % call.args[kArgNeighbours];
    const int outer = blockIdx.x / call.args[kArgNeighbours];
    top_ = min((is_tall ? outer : inner) * rows_, static_cast<int>(call.m) - rows_);
    left_ = min((is_tall ? inner : outer) * columns_, static_cast<int>(call.n) - columns_);
  }

  template <bool kIsTall>
  __device__ void load(const ak::TensorMaps& maps) {
    PipelineState state;
#pragma unroll 1
    for (int step = 0; step < steps_; ++step) {
      const auto [stage, parity] = pipeline_.advance(state);
      auto& [a, b] = pipeline_.stages[stage];
      ptx::Mbarrier& full = pipeline_.stage_full[stage];
      if (step >= TilePipeline::kStages) {
        ptx::mbarrier_wait(pipeline_.stage_empty[stage], parity ^ 1);
      }
      ptx::mbarrier_arrive_expect_tx(full, (rows_ + columns_) * kStepPanels * sizeof(Panel<1>));
      load_step<!kIsTall>(b, maps.map[kMapB], step, left_, full);
      load_step<kIsTall>(a, maps.map[kMapA], step, top_, full);
    }
  }

  template <bool kIsLarger, int kRows>
  __device__ static void load_step(Panel<kRows> (&to)[kStepPanels], const ak::TensorMap& map,
                                   int step, int row, ptx::Mbarrier& full) {
#pragma unroll
    for (int i = 0; i < kStepPanels; ++i) {
      const int2 at = {(step * kStepPanels + i) * kPanelColumns, row};
      // The smaller input takes no cache policy: even evict_normal makes it much slower.
      if constexpr (kIsLarger) {
        ptx::tma_load_evict_first(to[i], map, at, full);
      } else {
        ptx::tma_load(to[i], map, at, full);
      }
    }
  }

  __device__ __forceinline__ void multiply(int warp, float (&accumulator)[kMostColumns / 2]) {
    PipelineState state;
    int earlier = pipeline_.issue_mmas(state, warp / 4, accumulator, false);
#pragma unroll 1
    for (int step = 1; step < steps_; ++step) {
      const int stage = pipeline_.issue_mmas(state, warp / 4, accumulator, true);
      ptx::wgmma_wait_group<1>();
      if (threadIdx.x % 32 == 0) ptx::mbarrier_arrive(pipeline_.stage_empty[earlier]);
      earlier = stage;
    }
    ptx::wgmma_wait_group<0>();
    ptx::pin(accumulator);
  }

  // Each warp passes its 16 rows through the idle stages, so that a lane stores 16 bytes at a time.
  __device__ __forceinline__ void store(const ak::Call& call, int warp,
                                        const float (&accumulator)[kMostColumns / 2]) {
    constexpr int kChunks = kMostColumns / 8;
    using Staging = uint4[16][kChunks + 1];  // Padded against bank conflicts.
    Staging& staging = reinterpret_cast<Staging*>(pipeline_.stages)[warp];
    const unsigned lane = threadIdx.x % 32;
    ptx::bar_sync<32 * kConsumers>(1);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2) {
      const float* from = accumulator + 4 * chunk;
      ptx::stmatrix_x4(ptx::shared_address(&staging[lane % 16][chunk + lane / 16]),
                       {ptx::cvt_bf16x2(from[0], from[1]), ptx::cvt_bf16x2(from[2], from[3]),
                        ptx::cvt_bf16x2(from[4], from[5]), ptx::cvt_bf16x2(from[6], from[7])});
    }
    __syncwarp();
    const unsigned n = call.n;
#pragma unroll
    for (int first = 0; first < 16 * kChunks; first += 32) {
      const int row = (first + lane) / kChunks;
      const int chunk = (first + lane) % kChunks;
      const uint4 values = staging[row][chunk];
      if (16 * warp + row >= rows_ || 8 * chunk >= columns_) continue;
      reinterpret_cast<uint4&>(call.c[(top_ + 16 * warp + row) * n + left_ + 8 * chunk]) = values;
    }
  }

  TilePipeline& pipeline_;
  const int rows_, columns_;
  const int steps_;
  int top_, left_;
};
