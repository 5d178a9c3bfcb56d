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
      : call_(call), maps_(maps), shared_(shared), stages_to_skip_(index) {}

  // Even a tile that sees no key has one block.
  __device__ void run() {
#pragma unroll 1
    for (unsigned turn = 0;; ++turn) {
      const prefill::Work& work = shared_.work.wait_for(turn);
      if (uniform(work.parts) == 0) return;
      const int begin = uniform(work.begin);
      const int blocks = max(ak::ceil_div(uniform(work.end) - begin, kBlockKeys), 1);
#pragma unroll 1
      for (int step = 0; step < 2 * blocks; ++step, stage_.advance()) {
        if (stages_to_skip_-- > 0) continue;
        stages_to_skip_ = kLoaderWarps - 1;
        load(work, begin + step / 2 * kBlockKeys, step % 2 == 1);
        if (step == 2 * max(blocks - 1 - kDrawAhead, 0) && lane_ == 0) {
          ptx::mbarrier_arrive(shared_.nears_end);
        }
      }
    }
  }

 private:
  __device__ void load(const prefill::Work& work, int key, bool is_value) {
    // The slots before that of the sequence's first query's first key, and after the last, are
    // junk.
    const int first_held = work.tile.cached - call_.window_left;
    const int pieces_end = min(key + kBlockKeys, (work.end + kPieceKeys - 1) & -kPieceKeys);
    if (uniform(has_pieces(call_) && key >= first_held && pieces_end <= work.tile.kv_len)) {
      copy_pieces(work, key, is_value);
    } else {
      gather(work, key, is_value, first_held);
    }
  }

  // A lane copies one panel of one piece, for all of the cluster. Outside the map, TMA gives zeros.
  __device__ void copy_pieces(const prefill::Work& work, int key, bool is_value) {
    const int blocks = __clusterSizeInBlocks();
    const int panel = lane_ % kPanels;
    const int row = (lane_ / kPanels * blocks + __clusterRelativeBlockRank()) * kPieceKeys;
    int start = -1;
    if (row < kBlockKeys && key + row < work.end) {
      start = work.tile.cache_offset(call_, is_value, work.tile.look_up(call_, key + row)) / 8;
    }
    ptx::Mbarrier& full = wait_for_room();
    if (lane_ == 0) ptx::mbarrier_arrive_expect_tx(full, sizeof(Panels<kBlockKeys>));
    if (row < kBlockKeys) {
      ptx::tma_load_multicast(shared_.stages[stage_.index].box_at(row, panel),
                              maps_.map[is_value ? kMapV : kMapK],
                              int3{panel * kPanelChannels, start, 0}, full, blocks);
    }
    __syncwarp();
  }

  // A lane finds one row in each 32, and eight lanes copy it. Rows that hold no key become zeros.
  __device__ void gather(const prefill::Work& work, int key, bool is_value, int first_held) {
    constexpr int kRuns = kBlockKeys / 32;
    const Element* own_rows[kRuns] = {};
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int own_key = key + 32 * run + lane_;
      if (own_key < first_held || own_key >= work.end) continue;
      own_rows[run] = work.tile.cache_row(call_, is_value, work.tile.look_up(call_, own_key));
    }
    ptx::Mbarrier& full = wait_for_room();
    const Panels<kBlockKeys>& stage = shared_.stages[stage_.index];
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
#pragma unroll 4
      for (int row = lane_ / 8; row < 32 + lane_ / 8; row += 4) {
        const auto* from = reinterpret_cast<const Element*>(
            __shfl_sync(~0U, reinterpret_cast<uint64_t>(own_rows[run]), row));
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          const int chunk = 8 * panel + lane_ % 8;
          ptx::cp_async_ignore_src(stage.address(32 * run + row, chunk), from + 8 * chunk,
                                   from == nullptr);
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
  int stages_to_skip_;
  Cursor stage_;
};

}  // namespace warpgroups
