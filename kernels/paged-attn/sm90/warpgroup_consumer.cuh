#pragma once

// A consumer's step issues O += P V for one block of keys and S = Q K^T for the next, and then
// turns S into P. The two warpgroups issue in turn, so that one's softmax hides behind the other's
// MMAs.

#include "accumulator.cuh"
#include "trusted_p.cuh"
#include "warpgroup_shared.cuh"

namespace warpgroups {

// A warp's 16 rows of a wgmma lie in its registers as those of an mma.sync do.
class WarpgroupAccumulator : public Accumulator<16, kBlockKeys> {
 public:
  __device__ WarpgroupAccumulator(int first_row, const Panels<kTileRows>& q)
      : Accumulator(first_row), q_(q) {
    if constexpr (kQueriesInRegisters) {
#pragma unroll
      for (int step = 0; step < kDepth; ++step) {
        ptx::ldmatrix_x4(queries_[step], q.address(first_row_ + lane_ % 16, 2 * step + lane_ / 16));
      }
    }
  }

  __device__ void issue_scores(const Panels<kBlockKeys>& keys) {
#pragma unroll
    for (int step = 0; step < kDepth; ++step) {
      if constexpr (kQueriesInRegisters) {
        ptx::wgmma_rs(slabs_[0].scores, queries_[step], keys.descriptor(0, step), step > 0);
      } else {
        ptx::wgmma_ss(slabs_[0].scores, q_.descriptor(first_row_ / 64 * 64, step),
                      keys.descriptor(0, step), step > 0);
      }
    }
    ptx::wgmma_commit_group();
  }

  template <int kFirstKey, int kEndKey>
  __device__ void issue_pv(const Panels<kBlockKeys>& values) {
#pragma unroll
    for (int key = kFirstKey; key < kEndKey; key += 16) {
      ptx::wgmma_rs</*kTransB=*/true>(slabs_[0].o, slabs_[0].p[key / 16], values.descriptor(key, 0),
                                      true);
    }
    ptx::wgmma_commit_group();
  }

  // As softmax, while the second half of P V still runs. `finish_pv` waits for that.
  template <typename Action>
  __device__ void softmax_on_trust(const ak::Call& call, const Tile& tile, int first_key,
                                   ClearKeys clear, Action finish_pv) {
    Slab& slab = slabs_[0];
    cap_and_mask(call, tile, first_key, clear);
    float sums[2];
    if (!compute_trusted_p(slab.scores, logit_scale(call), slab.max, slab.p, sums, finish_pv)) {
      return compute_p(logit_scale(call));
    }
    slab.sum[0] += sums[0];
    slab.sum[1] += sums[1];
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

 private:
  static constexpr int kDepth = ak::kHeadDim / 16;

  const Panels<kTileRows>& q_;
  uint32_t queries_[kDepth][4];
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
    // Anew for each tile, or the addresses that follow from it would all stay in registers.
    const int first_row = uniform(16 * warp_);
    const ClearKeys clear(call_, tile, first_row, 16, kBlockKeys);
    WarpgroupAccumulator accumulator(first_row, q);
    if (int key = uniform(work.begin); key < end) {
      first_step(accumulator);
      accumulator.softmax(call_, tile, key, clear);
#pragma unroll 1
      for (key += kBlockKeys; key < end; key += kBlockKeys) step(accumulator, tile, key, clear);
      last_step(accumulator);
    }
    work.finish(call_, accumulator, q);
  }

  // Each step awaits its own MMAs, or ptxas would serialise them all.
  __device__ void first_step(WarpgroupAccumulator& accumulator) {
    const int keys = wait_for_stage();
    begin_turn();
    accumulator.issue_scores(shared_.stages[keys]);
    pass_turn();
    finish_scores<0>(accumulator, keys);
  }

  // Q K^T comes between the two halves of P V, so that the new P can replace the first half of the
  // earlier one while the second is still in use.
  __device__ void step(WarpgroupAccumulator& accumulator, const Tile& tile, int key,
                       ClearKeys clear) {
    const int values = wait_for_stage();
    const int keys = wait_for_stage();
    accumulator.pin_p();
    accumulator.pin_o();
    begin_turn();
    accumulator.issue_pv<0, kBlockKeys / 2>(shared_.stages[values]);
    accumulator.issue_scores(shared_.stages[keys]);
    accumulator.issue_pv<kBlockKeys / 2, kBlockKeys>(shared_.stages[values]);
    pass_turn();
    finish_scores<1>(accumulator, keys);
    accumulator.softmax_on_trust(call_, tile, key, clear, [&] { finish_pv(accumulator, values); });
  }

  __device__ void last_step(WarpgroupAccumulator& accumulator) {
    const int values = wait_for_stage();
    accumulator.pin_p();
    accumulator.pin_o();
    begin_turn();
    accumulator.issue_pv<0, kBlockKeys>(shared_.stages[values]);
    pass_turn();
    finish_pv(accumulator, values);
  }

  template <int kLaterGroups>
  __device__ void finish_scores(WarpgroupAccumulator& accumulator, int stage) {
    ptx::wgmma_wait_group<kLaterGroups>();
    accumulator.pin_scores();
    release(shared_.of_stages[stage]);
  }

  __device__ void finish_pv(WarpgroupAccumulator& accumulator, int stage) {
    ptx::wgmma_wait_group<0>();
    accumulator.pin_o();
    release(shared_.of_stages[stage]);
  }

  __device__ int wait_for_stage() {
    const auto [index, parity] = stages_.advance();
    ptx::mbarrier_wait(shared_.of_stages[index].full, parity);
    return index;
  }

  __device__ static void release(Handover& handover) {
    if (threadIdx.x % 32 == 0) ptx::mbarrier_arrive(handover.empty);
  }

  __device__ void begin_turn() const {
    ptx::fence_proxy_async();  // Between the producer's copies and the MMAs.
    ptx::bar_sync<kConsumerWarps * 32>(kFirstTurn + warp_ / 4);
    ptx::wgmma_fence();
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
