#pragma once

// The producer draws tiles and gathers their rows with cp.async, since a page may be a single row.
// It does not wait for its copies, so it is ahead by all the stages, across tiles too.

#include "warpgroup_shared.cuh"

namespace warpgroups {

class Producer {
 public:
  __device__ Producer(const ak::Call& call, Shared& shared, int warp)
      : call_(call), shared_(shared), warp_(warp) {}

  __device__ void run() {
    Cursor<2> tiles;
    if (warp_ == 0) shared_.schedule.take_first(call_, shared_.work[0]);
    for (int index = tiles.advance().index;;) {
      ptx::bar_sync<kProducerWarps * 32>(kProducersMeet);
      const prefill::Work& work = shared_.work[index];
      if (uniform(work.parts) == 0) {
        ptx::cp_async_commit_group();
        ptx::cp_async_wait_group<0>();
        return ptx::mbarrier_arrive(shared_.of_tiles[index].full);
      }
      load(work, shared_.q[index], shared_.of_tiles[index]);

      const RingPlace next = tiles.advance();
      index = next.index;
      ptx::mbarrier_wait(shared_.of_tiles[index].empty, next.parity ^ 1);
      if (warp_ == 0) shared_.schedule.take_next(call_, shared_.work[index]);
    }
  }

 private:
  static constexpr int kWarpKeys = kBlockKeys / kProducerWarps;

  // A warp's rows of a stage.
  template <int kRows>
  struct Band {
    __device__ uint32_t address(unsigned row, unsigned chunk) const {
      return stage.address(row, chunk) + warp * kRows * 128;
    }

    const Panels<kBlockKeys>& stage;
    int warp;
  };

  // A lane finds one key in each block. Past the last it finds that one, which the mask hides.
  __device__ void load(const prefill::Work& work, Panels<kTileRows>& q, Handover& of_tile) {
    const Tile& tile = work.tile;
    const int begin = uniform(work.begin);
    const int end = uniform(work.end);
    const int own_key = warp_ * kWarpKeys + threadIdx.x % kWarpKeys;
    const auto look_up = [&](int key) {
      return key < end ? tile.look_up(call_, min(key + own_key, end - 1)) : KeyPlace{};
    };
    KeyPlace next_place = look_up(begin);
    tile.copy_queries<kProducerWarps * 32>(call_, q);
    ptx::cp_async_mbarrier_arrive(of_tile.full);
#pragma unroll 1
    for (int key = begin; key < end; key += kBlockKeys) {
      const KeyPlace place = next_place;
      next_place = look_up(key + kBlockKeys);
      load_stage(tile.cache_row(call_, false, place));
      load_stage(tile.cache_row(call_, true, place));
    }
  }

  __device__ void load_stage(const Element* own_row) {
    const auto [index, parity] = stages_.advance();
    ptx::mbarrier_wait(shared_.of_stages[index].empty, parity ^ 1);
    // A panel at a time: each address costs shuffles, which compete with the MMAs for shared
    // memory.
    gather_rows<32, kPanelChunks>(Band<kWarpKeys>{shared_.stages[index], warp_}, [&](int row) {
      return reinterpret_cast<const Element*>(
          __shfl_sync(~0U, reinterpret_cast<uint64_t>(own_row), row));
    });
    ptx::cp_async_mbarrier_arrive(shared_.of_stages[index].full);
  }

  const ak::Call& call_;
  Shared& shared_;
  const int warp_;
  Cursor<kStages> stages_;
};

}  // namespace warpgroups
