#pragma once

// A consumer's step issues O += P V for one block of keys and S = Q K^T for the next, and then
// turns S into P. The two warpgroups issue in turn, so that one's softmax hides behind the other's
// MMAs.

#include "accumulator.cuh"
#include "warpgroup_shared.cuh"

namespace warpgroups {

// A warp's 16 rows of a wgmma lie in its registers as those of an mma.sync do.
class WarpgroupAccumulator : public Accumulator<16, kBlockKeys> {
 public:
  __device__ explicit WarpgroupAccumulator(int warp) : Accumulator(16 * warp) {}

  __device__ void issue_scores(const Panels<kTileRows>& q, const Panels<kBlockKeys>& keys) {
#pragma unroll
    for (int step = 0; step < ak::kHeadDim / 16; ++step) {
      ptx::wgmma_ss(slabs_[0].scores, q.descriptor(first_row_ / 64 * 64, step),
                    keys.descriptor(0, step), step > 0);
    }
    ptx::wgmma_commit_group();
  }

  __device__ void issue_pv(const Panels<kBlockKeys>& values) {
#pragma unroll
    for (int key = 0; key < kBlockKeys; key += 16) {
      ptx::wgmma_rs</*kTransB=*/true>(slabs_[0].o, slabs_[0].p[key / 16], values.descriptor(key, 0),
                                      true);
    }
    ptx::wgmma_commit_group();
  }

  __device__ void pin_scores() {
    ptx::pin(slabs_[0].scores);
  }

  __device__ void pin_o() {
    ptx::pin(slabs_[0].o);
  }

  __device__ void pin_p() {
#pragma unroll
    for (int i = 0; i < kBlockKeys / 4; ++i) ptx::pin(slabs_[0].p[i / 4][i % 4]);
  }
};

class Consumer {
 public:
  __device__ Consumer(const ak::Call& call, Shared& shared, int warp)
      : call_(call), shared_(shared), warp_(warp) {}

  __device__ void run() {
    if (warp_ / 4 == 1) pass_turn();
    for (Cursor<2> tiles;;) {
      const auto [index, parity] = tiles.advance();
      ptx::mbarrier_wait(shared_.of_tiles[index].full, parity);
      if (uniform(shared_.work[index].parts) == 0) return;
      attend(shared_.work[index], shared_.q[index]);
      __syncwarp();
      release(shared_.of_tiles[index]);
    }
  }

 private:
  __device__ void attend(const prefill::Work& work, Panels<kTileRows>& q) {
    const Tile& tile = work.tile;
    const int end = uniform(work.end);
    const ClearKeys clear(call_, tile, 16 * warp_, 16, kBlockKeys);
    WarpgroupAccumulator accumulator(warp_);
    if (int key = uniform(work.begin); key < end) {
      step<false, true>(accumulator, q);
      accumulator.softmax(call_, tile, key, clear);
#pragma unroll 1
      for (key += kBlockKeys; key < end; key += kBlockKeys) {
        step<true, true>(accumulator, q);
        accumulator.softmax(call_, tile, key, clear);
      }
      step<true, false>(accumulator, q);
    }
    work.finish(call_, accumulator, q);
  }

  // It awaits its own MMAs: ptxas serialises them all if one still runs where two paths meet.
  template <bool kHasValues, bool kHasKeys>
  __device__ void step(WarpgroupAccumulator& accumulator, const Panels<kTileRows>& q) {
    const int values = kHasValues ? wait_for_stage() : 0;
    const int keys = kHasKeys ? wait_for_stage() : 0;
    if constexpr (kHasValues) {
      accumulator.pin_p();
      accumulator.pin_o();
    }
    ptx::bar_sync<kConsumerWarps * 32>(kFirstTurn + warp_ / 4);
    ptx::wgmma_fence();
    if constexpr (kHasValues) accumulator.issue_pv(shared_.stages[values]);
    if constexpr (kHasKeys) accumulator.issue_scores(q, shared_.stages[keys]);
    pass_turn();
    if constexpr (kHasValues) {
      ptx::wgmma_wait_group<kHasKeys ? 1 : 0>();
      accumulator.pin_o();
      release(shared_.of_stages[values]);
    }
    if constexpr (kHasKeys) {
      ptx::wgmma_wait_group<0>();
      accumulator.pin_scores();
      release(shared_.of_stages[keys]);
    }
  }

  __device__ int wait_for_stage() {
    const auto [index, parity] = stages_.advance();
    ptx::mbarrier_wait(shared_.of_stages[index].full, parity);
    return index;
  }

  __device__ static void release(Handover& handover) {
    if (threadIdx.x % 32 == 0) ptx::mbarrier_arrive(handover.empty);
  }

  __device__ void pass_turn() const {
    ptx::bar_arrive<kConsumerWarps * 32>(kFirstTurn + 1 - warp_ / 4);
  }

  const ak::Call& call_;
  Shared& shared_;
  const int warp_;
  Cursor<kStages> stages_;
};

}  // namespace warpgroups
