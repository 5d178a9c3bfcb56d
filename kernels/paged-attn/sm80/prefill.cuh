#pragma once

// Sequences with many query rows, which are bound by the tensor cores. Blocks stay resident, and
// draw tiles from a counter.

#include "accumulator.cuh"
#include "prefill_schedule.cuh"

namespace prefill {

constexpr int kWarps = 4;           // knob: 4 8
constexpr int kMostWarpRows = 32;   // knob: 16 32
constexpr int kMostBlockKeys = 64;  // knob: 32 64
// With heads of 128, ptxas spills registers on Blackwell for a block of 64.
constexpr int kBlackwellBlockKeys = 32;  // knob: 32 64

#if __CUDA_ARCH__ >= 1000
constexpr int kWantedKeys = ak::kHeadDim == 128 ? kBlackwellBlockKeys : kMostBlockKeys;
#else
constexpr int kWantedKeys = kMostBlockKeys;
#endif

constexpr int kThreads = kWarps * 32;
// Heads of 256 fill the registers and the shared memory with half as much.
constexpr int kBlockKeys = ak::kHeadDim > 128 ? 32 : kWantedKeys;
constexpr int kTallRows = kWarps * (ak::kHeadDim > 128 ? 16 : kMostWarpRows);
// If no sequence has more rows than this, smaller tiles let more blocks read at once.
constexpr int kShortRows = kWarps * 16;

template <int kTileRows>
struct Shared {
  // What the registers allow.
  static constexpr bool kIsLean = kTileRows == kShortRows && 128 % ak::kHeadDim == 0;
  static constexpr int kMostBlocks = larger((kIsLean ? 384 : 256) / kThreads, 1);

  __host__ __device__ static int blocks(const ak::Gpu& gpu) {
    return resident_blocks(gpu, sizeof(Shared), kMostBlocks);
  }

  Matrix<kTileRows> q;
  Matrix<kBlockKeys> keys;
  Matrix<kBlockKeys> values;
  // Of two blocks of keys in turn: the rows of K, then those of V.
  const Element* addresses[2][2 * kBlockKeys];
  Schedule<kBlockKeys> schedule;
  Work work;
};

__host__ __device__ inline int count_blocks(const ak::Gpu& gpu, int tile_rows) {
  return tile_rows == kShortRows ? Shared<kShortRows>::blocks(gpu) : Shared<kTallRows>::blocks(gpu);
}

__host__ __device__ inline void divide(const ak::Problem& problem, const ak::Gpu& gpu,
                                       Division& division) {
  const int rows = problem.max_q_len * ak::kGroup <= kShortRows ? kShortRows : kTallRows;
  divide_among(count_blocks(gpu, rows), rows, problem, division);
}

__host__ __device__ inline void launch(const ak::Problem& problem, const ak::Gpu& gpu,
                                       const Division& division, ak::Plan& plan) {
  const int blocks = useful_blocks(count_blocks(gpu, division.prefill_rows), problem, division);
  if (division.prefill_rows == kShortRows) {
    plan.launch<"short_tiles">(division.config(blocks, kThreads, sizeof(Shared<kShortRows>)));
  } else {
    plan.launch<"tall_tiles">(division.config(blocks, kThreads, sizeof(Shared<kTallRows>)));
  }
}

// The work stays in shared memory, since the registers are full.
template <int kTileRows>
__device__ void attend(const ak::Call& call, Shared<kTileRows>& shared) {
  const Work& work = shared.work;
  const Tile& tile = work.tile;
  constexpr int kWarpRows = kTileRows / kWarps;
  const int first_row = ptx::warp_index() * kWarpRows;
  const int begin = uniform(work.begin);
  const int end = uniform(work.end);
  const ClearKeys clear(call, tile, first_row, kWarpRows, kBlockKeys);
  Accumulator<kWarpRows, kBlockKeys> accumulator(first_row);

  // A thread finds one row of K or V in each block. Past the last key it finds that one again,
  // which the mask then hides. The table is read two blocks ahead.
  const auto look_up = [&](int key) {
    return tile.look_up(call, min(key + static_cast<int>(threadIdx.x % kBlockKeys), work.end - 1));
  };
  const auto publish = [&](int turn, KeyPlace place) {
    if (threadIdx.x >= 2 * kBlockKeys) return;
    // Through a shuffle, or the strides that it selects would stay in registers for good.
    const bool is_value = uniform(threadIdx.x >= kBlockKeys);
    shared.addresses[turn][threadIdx.x] = tile.cache_row(call, is_value, place);
  };
  const auto copy = [&](Matrix<kBlockKeys>& to, const Element* const* addresses) {
    gather_rows<kThreads>(to, [&](int row) { return addresses[row]; });
    ptx::cp_async_commit_group();
  };

  KeyPlace next_place = {};
  if (begin < end) {
    const KeyPlace place = look_up(begin);
    next_place = look_up(begin + kBlockKeys);
    tile.copy_queries(call, shared.q, kThreads);
    publish(0, place);
    __syncthreads();
    copy(shared.keys, shared.addresses[0]);
  }

  // V arrives during S = Q K^T, and the next K during O += P V.
  int turn = 0;
#pragma unroll 1
  for (int key = begin; key < end; key += kBlockKeys) {
    ptx::cp_async_wait_group<0>();
    __syncthreads();
    copy(shared.values, shared.addresses[turn] + kBlockKeys);
    turn ^= 1;
    publish(turn, next_place);
    next_place = look_up(key + 2 * kBlockKeys);
    accumulator.compute_scores(shared.q, shared.keys);
    ptx::cp_async_wait_group<0>();
    __syncthreads();
    if (key + kBlockKeys < end) copy(shared.keys, shared.addresses[turn]);
    accumulator.softmax(call, tile, key, clear);
    accumulator.add_pv(shared.values);
  }
  work.finish(call, accumulator, shared.q);
}

template <int kTileRows>
__device__ void serve(const ak::Call& call) {
  extern __shared__ __align__(128) uint8_t prefill_memory[];
  auto& shared = *reinterpret_cast<Shared<kTileRows>*>(prefill_memory);
  follow_previous_launch(call);
  if (ptx::warp_index() == 0) {
    shared.schedule.open(call);
    shared.schedule.take(call, blockIdx.x, shared.work);
  }
  __syncthreads();
  while (uniform(shared.work.parts) > 0) {
    attend(call, shared);
    __syncthreads();
    if (ptx::warp_index() == 0)
      shared.schedule.take(call, draw_ticket(call, gridDim.x), shared.work);
    __syncthreads();
  }
  if (ptx::warp_index() == 0) shared.schedule.close(call);
}

extern "C" __global__ void __launch_bounds__(kThreads, Shared<kShortRows>::kMostBlocks)
    short_tiles(const __grid_constant__ ak::Call call) {
  serve<kShortRows>(call);
}

extern "C" __global__ void __launch_bounds__(kThreads, Shared<kTallRows>::kMostBlocks)
    tall_tiles(const __grid_constant__ ak::Call call) {
  serve<kTallRows>(call);
}

}  // namespace prefill
