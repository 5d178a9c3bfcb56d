#pragma once

// The consumers: two warpgroups that compute, each on 64 rows of the tile.
//
// A step issues O += P V for the earlier block of keys and S = Q K^T for the next, then turns S
// into P. Steps go on across tiles without a pause: the step that opens a tile also finishes the
// one before.

#include <autokernel/ptx/wgmma.cuh>

#include "prefill_epilogue.cuh"

namespace prefill {

// The warpgroups issue their MMAs in turn, so that one's softmax hides behind the other's MMAs.
constexpr bool kPingPong = true;  // knob: true false

// A diagonal block with no more keys than this costs only that many.
constexpr int kNarrowKeys = kBlockKeys / 2;

class Consumer {
 public:
  __device__ Consumer(const ak::Call& call, const ak::TensorMaps& maps, Shared& shared, int warp)
      : call_(call), maps_(maps), shared_(shared), warp_(warp) {
    const int lane = threadIdx.x % 32;
    if (lane < cluster_size()) stage_empty_ = ptx::mapa(shared.stage_empty, lane);
    ptx::pin(stage_empty_);
  }

  // Each step issues and awaits its own MMAs. ptxas serialises all of them if one is still
  // running where two paths meet.
  __device__ void run() {
    if (warp_ / 4 == 1) pass_turn();
    take_tile();
    open_tile<0>();
    while (true) {
      int key = last_block_start(tile_) - kBlockKeys;
      if (is_narrow()) {
        continue_tile<kNarrowKeys>(key);
        key -= kBlockKeys;
      }
      for (; key >= tile_.first_key; key -= kBlockKeys) continue_tile<kBlockKeys>(key);
      if (!take_tile()) break;
      open_tile<kBlockKeys>();
    }
    const int values = wait_for_stage();
    begin_turn();
    issue_pv<0, kBlockKeys>(values);
    pass_turn();
    const Epilogue epilogue(call_, earlier_tile_, warp_, softmax_);
    wait_for_mma<0>(o_);
    epilogue.store(o_, shared_.out[warp_], maps_.map[kMapOut]);
    ptx::cp_async_bulk_wait_group_read<0>();
  }

 private:
  static constexpr int kPanelBytes = sizeof Shared::stages[0][0];

  // A tile's only block is never narrow, which keeps the kinds of step few.
  __device__ bool is_narrow() const {
    const int start = last_block_start(tile_);
    return start > tile_.first_key && tile_.end_key - start <= kNarrowKeys;
  }

  template <int kEarlierKeys>
  __device__ void open_tile() {
    if (is_narrow()) {
      open_tile<kNarrowKeys, kEarlierKeys>();
    } else {
      open_tile<kBlockKeys, kEarlierKeys>();
    }
    has_o_ = false;
  }

  template <int kKeys, int kEarlierKeys>
  __device__ void open_tile() {
    float scores[kKeys / 2];
    const int values = kEarlierKeys > 0 ? wait_for_stage() : 0;
    const int keys = wait_for_stage();
    begin_turn();
    issue_pv<0, kEarlierKeys>(values);
    issue_qk(scores, keys);
    pass_turn();
    if constexpr (kEarlierKeys > 0) {
      const Epilogue epilogue(call_, earlier_tile_, warp_, softmax_);
      wait_for_mma<1>(o_);
      release_stage(values);
      epilogue.store(o_, shared_.out[warp_], maps_.map[kMapOut]);
    }
    wait_for_mma<0>(scores);
    release_stage(keys);

    float rescale[2];
    softmax_ = {};
    mask(scores, last_block_start(tile_));
    softmax_.raise_maximum(scores, rescale);
    softmax_.compute_p(scores, p_, [] {});
    softmax_.accept();
  }

  // Q K^T comes between the two halves of P V, so that the new P can replace the first half of the
  // earlier one while the second is still in use.
  template <int kEarlierKeys>
  __device__ void continue_tile(int key) {
    constexpr int kHalf = kBlockKeys / 2;
    float scores[kBlockKeys / 2];
    const int values = wait_for_stage();
    const int keys = wait_for_stage();
    begin_turn();
    issue_pv<0, kHalf>(values);
    issue_qk(scores, keys);
    issue_pv<kHalf, kEarlierKeys>(values);
    pass_turn();
    has_o_ = true;
    wait_for_mma<(kEarlierKeys > kHalf ? 1 : 0)>(scores);
    release_stage(keys);

    if (keys_seen_by(0) < key + kBlockKeys) mask(scores, key);
    const auto finish_pv = [&] {
      wait_for_mma<0>(o_);
      release_stage(values);
    };
    if (!softmax_.compute_p(scores, p_, finish_pv)) {
      float rescale[2];
      softmax_.raise_maximum(scores, rescale);
#pragma unroll
      for (int i = 0; i < ak::kHeadDim / 2; ++i) o_[i] *= rescale[ptx::half_of(i)];
      softmax_.compute_p(scores, p_, [] {});
    }
    softmax_.accept();
  }

  template <int kCount>
  __device__ void issue_qk(float (&scores)[kCount], int stage) {
    const auto keys = ptx::shared_matrix(shared_.stages[stage], kPanelBytes);
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      ptx::wgmma_rs(scores, q_[i], ptx::descriptor(keys, i / 4 * kPanelBytes + i % 4 * 32), i > 0);
    }
    ptx::wgmma_commit_group();
  }

  template <int kFirstKey, int kEndKey>
  __device__ void issue_pv(int stage) {
    if constexpr (kFirstKey < kEndKey) {
      const auto values = ptx::shared_matrix(shared_.stages[stage], kPanelBytes);
#pragma unroll
      for (int key = kFirstKey; key < kEndKey; key += 16) {
        ptx::wgmma_rs</*kTransB=*/true>(
            o_, p_[key / 16], ptx::descriptor(values, key * kPanelChannels * 2), key > 0 || has_o_);
      }
      ptx::wgmma_commit_group();
    }
  }

  // Groups end in order. `accumulator` is what the awaited one wrote.
  template <int kPending, int kCount>
  __device__ static void wait_for_mma(float (&accumulator)[kCount]) {
    ptx::wgmma_wait_group<kPending>();
    ptx::pin(accumulator);
  }

  __device__ int keys_seen_by(unsigned row) const {
    return tile_.token + static_cast<int>(row / kTileHeads) + call_.kv_len - call_.q_len + 1;
  }

  template <int kCount>
  __device__ void mask(float (&scores)[kCount], int key) const {
    const int row = warp_ * 16 + threadIdx.x % 32 / 4;
    Softmax::mask(scores, {keys_seen_by(row) - key, keys_seen_by(row + 8) - key});
  }

  // Queries live in registers: that frees their buffer for the next tile, and spares the scores a
  // third of their reads from shared memory. Returns false after the last tile.
  __device__ bool take_tile() {
    earlier_tile_ = tile_;
    ptx::mbarrier_wait(shared_.q_full, q_parity_);
    q_parity_ ^= 1;
    tile_ = shared_.tile;
    tile_.end_key = __shfl_sync(~0U, tile_.end_key, 0);
    tile_.first_key = __shfl_sync(~0U, tile_.first_key, 0);
    if (tile_.end_key == 0) return false;
    unsigned row = warp_ * 16 + threadIdx.x % 16;
    if (kUsedRows < kTileRows) row = min(row, kUsedRows - 1);
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      ptx::ldmatrix_x4(q_[i], fragment_address(shared_.q, row, i));
    }
    ptx::fence_proxy_async();  // Or the next queries can overtake these reads.
    __syncwarp();
    if (threadIdx.x % 32 == 0) ptx::mbarrier_arrive(shared_.q_empty);
    return true;
  }

  __device__ int wait_for_stage() {
    const auto [stage, parity] = pipeline_.advance();
    ptx::mbarrier_wait(shared_.stage_full[stage], parity);
    return stage;
  }

  __device__ void release_stage(int stage) {
    if (stage_empty_ != 0) {
      ptx::mbarrier_arrive_cluster(stage_empty_ + stage * sizeof(ptx::Mbarrier));
    }
  }

  __device__ void begin_turn() const {
    if (kPingPong) ptx::bar_sync<kConsumerWarps * 32>(1 + warp_ / 4);
    ptx::wgmma_fence();
  }

  __device__ void pass_turn() const {
    if (kPingPong) ptx::bar_arrive<kConsumerWarps * 32>(2 - warp_ / 4);
  }

  const ak::Call& call_;
  const ak::TensorMaps& maps_;
  Shared& shared_;
  const int warp_;
  uint32_t stage_empty_ = 0;  // Lane b releases stages to the producer of the cluster's block b.
  PipelineState pipeline_;
  int q_parity_ = 0;
  Tile tile_ = {};
  Tile earlier_tile_;
  Softmax softmax_;
  bool has_o_ = false;  // Whether o_ holds a part of the current tile's sum.
  uint32_t q_[ak::kHeadDim / 16][4];
  uint32_t p_[kBlockKeys / 16][4];
  float o_[ak::kHeadDim / 2];
};

}  // namespace prefill
