#pragma once

// The loaders fill the stages in turn. TMA copies a block of keys that is made of whole pieces.
// Any other is gathered row by row: its pages are too small, or it has slots that hold no key.

#include "warpgroup_shared.cuh"

namespace warpgroups {

// The next tile is drawn this many blocks before the last is loaded.
constexpr int kDrawAhead = 1;  // knob: 0 1 2

// A piece may start at any 16-byte chunk, so one coordinate serves for every layout of the cache.
__host__ __device__ inline long long piece_starts(const ak::CacheLayout& layout) {
  return (layout.end - ak::kHeadDim - (kPieceKeys - 1) * layout.slot + 8) / 8;
}

__host__ __device__ inline bool has_pieces(const ak::Problem& problem) {
  const long long of_k = piece_starts(problem.k_layout);
  const long long of_v = piece_starts(problem.v_layout);
  return problem.page_size % kPieceKeys == 0 && smaller(of_k, of_v) > 0 &&
         larger(of_k, of_v) <= INT_MAX;
}

__host__ __device__ inline ak::TensorMapConfig piece_map(ak::Tensor tensor,
                                                         const ak::CacheLayout& layout) {
  return {.tensor = tensor,
          .element_bytes = 2,
          .rank = 3,
          .dims = {ak::kHeadDim, piece_starts(layout), kPieceKeys},
          .stride_bytes = {16, 2 * layout.slot},
          .box = {kPanelChannels, 1, kPieceKeys},
          .swizzle_bytes = 128,
          .l2_promotion_bytes = 128};
}

class Loader {
 public:
  __device__ Loader(const ak::Call& call, const ak::TensorMaps& maps, Shared& shared, int index)
      : call_(call), maps_(maps), shared_(shared), index_(index), stage_{index} {}

  // Even a tile that sees no key has one block.
  __device__ void run() {
    int step = index_;  // Within a tile: its first K, its first V, and so on.
#pragma unroll 1
    for (unsigned turn = 0;; ++turn) {
      const prefill::Work& work = shared_.work.wait_for(turn);
      if (uniform(work.parts) == 0) return;
      const int begin = uniform(work.begin);
      const int end = uniform(work.end);
      const int blocks = max(ak::ceil_div(end - begin, kBlockKeys), 1);
      const int drawing_step = 2 * max(blocks - 1 - kDrawAhead, 0);
      // The slots that none of the sequence's queries sees may hold NaN.
      const int first_held = uniform(work.tile.cached) - call_.window_left;
      const int end_of_pieces = uniform(work.tile.kv_len) & -kPieceKeys;
#pragma unroll 1
      for (; step < 2 * blocks; step += kLoaderWarps) {
        const int key = begin + step / 2 * kBlockKeys;
        if (has_pieces_ && key >= first_held && min(key + kBlockKeys, end) <= end_of_pieces) {
          copy_pieces(work.tile, key, end, step % 2 == 1);
        } else {
          gather(work.tile, key, max(first_held, key), end, step % 2 == 1);
        }
        if (step == drawing_step && lane_ == 0 && __clusterRelativeBlockRank() == 0)
          ptx::mbarrier_arrive(shared_.nears_end);
        stage_.advance(kLoaderWarps);
      }
      step -= 2 * blocks;
    }
  }

 private:
  // A lane copies one panel of one piece, for all of the cluster. Outside the map, TMA gives zeros.
  __device__ void copy_pieces(const Tile& tile, int key, int end, bool is_value) {
    const int blocks = __clusterSizeInBlocks();
    const int panel = lane_ % kPanels;
    const int row = (lane_ / kPanels * blocks + __clusterRelativeBlockRank()) * kPieceKeys;
    int start = -1;
    if (row < kBlockKeys && key + row < end) {
      const KeyPlace place = tile.look_up(call_, key + row);
      start = (is_value ? tile.offset_in(call_.v_layout, place)
                        : tile.offset_in(call_.k_layout, place)) >>
              3;
    }
    ptx::Mbarrier& full = wait_for_room();
    __syncwarp();  // All lanes have read the tile.
    if (lane_ == 0) ptx::mbarrier_arrive_expect_tx(full, sizeof(Panels<kBlockKeys>));
    if (row < kBlockKeys) {
      ptx::tma_load_multicast(shared_.stages[stage_.index].box_at(row, panel),
                              maps_.map[is_value ? kMapV : kMapK],
                              int3{panel * kPanelChannels, start, 0}, full, blocks);
    }
    __syncwarp();
  }

  // A lane finds one row in each 32, and eight lanes copy it. Those outside `first` to `end` - 1
  // become zeros.
  __device__ void gather(const Tile& tile, int key, int first, int end, bool is_value) {
    constexpr int kRuns = kBlockKeys / 32;
    KeyPlace places[kRuns] = {};
    if (first < end) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        places[run] = tile.look_up(call_, min(max(key + 32 * run + lane_, first), end - 1));
      }
    }
    uint64_t own_rows[kRuns];
#pragma unroll
    for (int run = 0; run < kRuns; ++run)
      own_rows[run] = reinterpret_cast<uint64_t>(tile.cache_row(call_, is_value, places[run]));

    ptx::Mbarrier& full = wait_for_room();
    const int first_row = lane_ / 8;
    const unsigned from_first = key + first_row - first;
    const unsigned held = max(end - first, 0);
    const Panels<kBlockKeys>& stage = shared_.stages[stage_.index];
    const uint32_t to[2] = {stage.address(first_row, lane_ % 8),
                            stage.address(first_row + 4, lane_ % 8)};
#pragma unroll
    for (int row = 0; row < kBlockKeys; row += 16) {
      const uint4* from[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        from[i] = reinterpret_cast<const uint4*>(
                      __shfl_sync(~0U, own_rows[row / 32], first_row + row % 32 + 4 * i)) +
                  lane_ % 8;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          ptx::cp_async_ignore_src(to[i % 2] + (panel * kBlockKeys + row + i / 2 * 8) * 128,
                                   from[i] + 8 * panel, from_first + row + 4 * i >= held);
        }
      }
    }
    ptx::cp_async_commit_group();
    ptx::cp_async_wait_group<0>();
    ptx::fence_proxy_async();
    __syncwarp();
    if (lane_ == 0) ptx::mbarrier_arrive(full);
  }

  __device__ ptx::Mbarrier& wait_for_room() {
    Handover& handover = shared_.of_stages[stage_.index];
    ptx::mbarrier_wait(handover.empty, stage_.parity ^ 1);
    return handover.full;
  }

  const ak::Call& call_;
  const ak::TensorMaps& maps_;
  Shared& shared_;
  const int lane_ = threadIdx.x % 32;
  const bool has_pieces_ = has_pieces(call_);
  const int index_;
  Cursor stage_;
};

}  // namespace warpgroups
