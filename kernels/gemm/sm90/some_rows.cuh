#pragma once

// Up to a few hundred rows, or any c that would leave much of the persistent tiles empty: one tile
// a block, sized to the problem, with a loading thread and a warpgroup for each 64 rows.
//
// The larger input passes through the L2 cache once: neighbouring blocks read the same rows of it
// at the same time, and it is evicted first.
//
// Tensor copies are slow on rows beyond a tensor's end. So a box has just the tile's rows, and the
// last tiles move back to overlap their neighbours, which store the same values. What the products
// make of the rest of a slot is never stored.

#include "cut.cuh"
#include "ring.cuh"

template <int kMostRows, int kMostColumns, int kStepPanels>
class SomeRows {
 public:
  static constexpr int kWorkers = kMostRows / 16;  // Warps. The loader's comes after them.
  static constexpr int kThreads = 32 * (kWorkers + 1);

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
            .shared_bytes = sizeof(TileRing),
            .args = {tiles.rows, tiles.columns, is_tall, is_tall ? tiles.across : tiles.down}};
  }

  __device__ static void run(const ak::Call& call, const ak::TensorMaps& maps) {
    const int warp = uniform_warp();
    if (warp == 0 && is_elected()) {
      prefetch_map(maps.map[kMapB]);
      prefetch_map(maps.map[kMapA]);
    }
    SomeRows tile(call);
    if (warp == kWorkers && is_elected()) tile.ring_.init_barriers(kWorkers);
    __syncthreads();

    if (warp == kWorkers) {
      if (is_elected()) call.args[kArgIsTall] ? tile.load<true>(maps) : tile.load<false>(maps);
    } else {
      float sums[kMostColumns / 2];
      tile.multiply(warp, sums);
      tile.store(call, warp, sums);
    }
  }

 private:
  using TileRing = Ring<kMostRows, kMostColumns, kStepPanels, (226 << 10)>;
  // A problem is tall if a is its larger input. Neighbours share their rows of the larger.
  enum Arg { kArgIsTall = kArgColumns + 1, kArgNeighbours };

  __device__ explicit SomeRows(const ak::Call& call)
      : ring_(dynamic_shared<TileRing>()),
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
    RingPosition position;
#pragma unroll 1
    for (int step = 0; step < steps_; ++step) {
      const auto [slot, parity] = ring_.advance(position);
      auto& [a, b] = ring_.slots[slot];
      Barrier& full = ring_.slot_full[slot];
      if (step >= TileRing::kSlots) ring_.slot_free[slot].wait(parity ^ 1);
      full.arrive_expecting((rows_ + columns_) * kStepPanels * sizeof(Panel<1>));
      load_step<!kIsTall>(b, maps.map[kMapB], step, left_, full);
      load_step<kIsTall>(a, maps.map[kMapA], step, top_, full);
    }
  }

  template <bool kIsLarger, int kRows>
  __device__ static void load_step(Panel<kRows> (&to)[kStepPanels], const ak::TensorMap& map,
                                   int step, int row, Barrier& full) {
#pragma unroll
    for (int i = 0; i < kStepPanels; ++i) {
      const Corner at = {(step * kStepPanels + i) * kPanelColumns, row};
      // The smaller input takes no cache policy: even evict_normal makes it much slower.
      if constexpr (kIsLarger) {
        stream_box(to[i], map, at, full);
      } else {
        load_box<1>(to[i], map, at, full);
      }
    }
  }

  __device__ __forceinline__ void multiply(int warp, float (&sums)[kMostColumns / 2]) {
    RingPosition position;
    int earlier = ring_.start_products(position, warp / 4, sums, false);
#pragma unroll 1
    for (int step = 1; step < steps_; ++step) {
      const int slot = ring_.start_products(position, warp / 4, sums, true);
      wait_for_products<1>();
      if (threadIdx.x % 32 == 0) ring_.slot_free[earlier].arrive();
      earlier = slot;
    }
    wait_for_products<0>();
    pin(sums);
  }

  // Each warp passes its 16 rows through the idle ring, so that a lane stores 16 bytes at a time.
  __device__ __forceinline__ void store(const ak::Call& call, int warp,
                                        const float (&sums)[kMostColumns / 2]) {
    constexpr int kChunks = kMostColumns / 8;
    using Staging = uint4[16][kChunks + 1];  // Padded against bank conflicts.
    Staging& staging = reinterpret_cast<Staging*>(ring_.slots)[warp];
    const unsigned lane = threadIdx.x % 32;
    sync_threads<32 * kWorkers>();
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2) {
      const float* from = sums + 4 * chunk;
      store_matrices(shared_address(&staging[lane % 16][chunk + lane / 16]),
                     {pack_bf16(from[0], from[1]), pack_bf16(from[2], from[3]),
                      pack_bf16(from[4], from[5]), pack_bf16(from[6], from[7])});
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

  TileRing& ring_;
  const int rows_, columns_;
  const int steps_;
  int top_, left_;
};
