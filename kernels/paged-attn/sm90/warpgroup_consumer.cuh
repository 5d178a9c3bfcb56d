#pragma once

// A consumer's step issues O += P V for one block of keys and S = Q K^T for the next, and then
// turns S into P. The two warpgroups issue in turn, so that one's softmax hides behind the other's
// MMAs. The step that opens a tile also closes the one before.

#include "warpgroup_accumulator.cuh"

namespace warpgroups {

class Consumer {
 public:
  __device__ Consumer(const ak::Call& call, Shared& shared, int warp)
      : call_(call), shared_(shared), warp_(warp), accumulator_(16 * warp) {
    const int lane = threadIdx.x % 32;
    if (lane < __clusterSizeInBlocks()) first_empty_ = ptx::mapa(&shared.of_stages[0].empty, lane);
    ptx::pin(first_empty_);
  }

  // Each step awaits its own MMAs, or ptxas would serialise them all.
  __device__ void run() {
    if (!take_tile()) return;
    if (warp_ / 4 == 1) pass_turn();
    open_tile</*kClosesEarlier=*/false>();
    while (true) {
#pragma unroll 1
      for (key_ += kBlockKeys; key_ < end_; key_ += kBlockKeys) step();
      ++turn_;
      if (!take_tile()) break;
      open_tile</*kClosesEarlier=*/true>();
    }
    const int values = wait_for_stage();
    begin_turn();
    accumulator_.issue_pv<0, kBlockKeys>(shared_.stages[values]);
    pass_turn();
    close_earlier_tile<0>(values);
  }

 private:
  __device__ bool take_tile() {
    const prefill::Work& work = shared_.work.wait_for(turn_);
    if (uniform(work.parts) == 0) return false;
    key_ = uniform(work.begin);
    end_ = uniform(work.end);
    clear_ = {call_, work.tile, 16 * warp_, 16, kBlockKeys};
    ptx::mbarrier_wait(shared_.of_q.full, turn_ % 2);
    accumulator_.load_queries(shared_.q, work.tile.rows.count);
    ptx::fence_proxy_async();  // Or the next queries can overtake these reads.
    __syncwarp();
    if (threadIdx.x % 32 == 0) ptx::mbarrier_arrive(shared_.of_q.empty);
    return true;
  }

  template <bool kClosesEarlier>
  __device__ void open_tile() {
    const int values = kClosesEarlier ? wait_for_stage() : 0;
    const int keys = wait_for_stage();
    begin_turn();
    if constexpr (kClosesEarlier) accumulator_.issue_pv<0, kBlockKeys>(shared_.stages[values]);
    accumulator_.issue_scores(shared_.stages[keys]);
    pass_turn();
    if constexpr (kClosesEarlier) close_earlier_tile<1>(values);
    finish_scores<0>(keys);
    accumulator_.restart(call_, shared_.work[turn_].tile, key_, clear_);
  }

  template <int kLaterGroups>
  __device__ void close_earlier_tile(int values) {
    finish_pv<kLaterGroups>(values);
    shared_.work[turn_ - 1].finish(call_, accumulator_, shared_.out);
  }

  // Q K^T comes between the two halves of P V, so that the new P can replace the first half of the
  // earlier one while the second is still in use.
  __device__ void step() {
    const int values = wait_for_stage();
    const int keys = wait_for_stage();
    begin_turn();
    accumulator_.issue_pv<0, kBlockKeys / 2>(shared_.stages[values]);
    accumulator_.issue_scores(shared_.stages[keys]);
    accumulator_.issue_pv<kBlockKeys / 2, kBlockKeys>(shared_.stages[values]);
    pass_turn();
    finish_scores<1>(keys);
    accumulator_.softmax_on_trust(call_, shared_.work[turn_].tile, key_, clear_,
                                  [&] { finish_pv<0>(values); });
  }

  template <int kLaterGroups>
  __device__ void finish_scores(int stage) {
    ptx::wgmma_wait_group<kLaterGroups>();
    accumulator_.pin_scores();
    release(stage);
  }

  template <int kLaterGroups>
  __device__ void finish_pv(int stage) {
    ptx::wgmma_wait_group<kLaterGroups>();
    accumulator_.pin_o();
    release(stage);
  }

  __device__ int wait_for_stage() {
    const auto [index, parity] = stage_.advance();
    ptx::mbarrier_wait(shared_.of_stages[index].full, parity);
    return index;
  }

  __device__ void release(int stage) const {
    if (first_empty_ != 0) ptx::mbarrier_arrive_cluster(first_empty_ + stage * sizeof(Handover));
  }

  // Each warpgroup has a named barrier.
  __device__ void begin_turn() const {
    ptx::bar_sync<kConsumerWarps * 32>(1 + warp_ / 4);
    ptx::wgmma_fence();
  }

  __device__ void pass_turn() const {
    ptx::bar_arrive<kConsumerWarps * 32>(2 - warp_ / 4);
  }

  const ak::Call& call_;
  Shared& shared_;
  const int warp_;
  WarpgroupAccumulator accumulator_;
  uint32_t first_empty_ = 0;  // Lane b releases stages to the cluster's block b.
  Cursor stage_;
  unsigned turn_ = 0;
  int key_;
  int end_;
  ClearKeys clear_;
};

}  // namespace warpgroups
