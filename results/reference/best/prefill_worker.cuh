#pragma once

// The two warpgroups that compute, each on 64 rows of the tile.
//
// A step multiplies the weights of the earlier block by its values and the queries by the keys of
// the next block, then turns those scores into weights. Steps go on across tiles without a pause:
// the step that opens a tile also finishes the one before.

#include "prefill_loader.cuh"
#include "prefill_softmax.cuh"
#include "wgmma.cuh"

namespace prefill {

// The warpgroups start their products in turn, so that one's softmax hides behind the other's.
constexpr bool kTakeTurns = true;  // knob: true false

// A diagonal block with no more keys than this costs only that many.
constexpr int kNarrowKeys = kBlockKeys / 2;

class Worker {
 public:
  __device__ Worker(const ak::Call& call, const ak::TensorMaps& maps, Shared& shared, int warp)
      : call_(call), maps_(maps), shared_(shared), warp_(warp) {}

  // Each step starts and awaits its own products. ptxas serialises all of them if one is still
  // running where two paths meet.
  __device__ void run() {
    if (warp_ / 4 == 1) pass_turn();
    take_tile();
    open_tile<0>();
    while (true) {
      int key = diagonal_block_start(tile_) - kBlockKeys;
      if (is_narrow()) {
        continue_tile<kNarrowKeys>(key);
        key -= kBlockKeys;
      }
      for (; key >= 0; key -= kBlockKeys) continue_tile<kBlockKeys>(key);
      if (!take_tile()) break;
      open_tile<kBlockKeys>();
    }
    const int values = wait_for_slot();
    begin_turn();
    start_output<0, kBlockKeys>(values);
    pass_turn();
    wait_for_products<0>(output_);
    store_output();
    wait_for_stores();
  }

 private:
  static constexpr int kPanelBytes = sizeof Shared::slots[0][0];

  // The last block of a tile is never narrow, which keeps the kinds of step few.
  __device__ bool is_narrow() const {
    const int start = diagonal_block_start(tile_);
    return start > 0 && tile_.keys - start <= kNarrowKeys;
  }

  template <int kEarlierKeys>
  __device__ void open_tile() {
    if (is_narrow()) {
      open_tile<kNarrowKeys, kEarlierKeys>();
    } else {
      open_tile<kBlockKeys, kEarlierKeys>();
    }
    has_output_ = false;
  }

  template <int kKeys, int kEarlierKeys>
  __device__ void open_tile() {
    float scores[kKeys / 2];
    const int values = kEarlierKeys > 0 ? wait_for_slot() : 0;
    const int keys = wait_for_slot();
    begin_turn();
    start_output<0, kEarlierKeys>(values);
    start_scores(scores, keys);
    pass_turn();
    if constexpr (kEarlierKeys > 0) {
      wait_for_products<1>(output_);
      free_slot(values);
      store_output();
    }
    wait_for_products<0>(scores);
    free_slot(keys);

    float decay[2];
    softmax_ = {};
    mask(scores, diagonal_block_start(tile_));
    softmax_.raise_maximum(scores, decay);
    softmax_.weigh(scores, weights_, [] {});
    softmax_.accept();
  }

  // The scores come between the two halves of the output, so that new weights can replace the first
  // half of the earlier ones while the second is still in use.
  template <int kEarlierKeys>
  __device__ void continue_tile(int key) {
    constexpr int kHalf = kBlockKeys / 2;
    float scores[kBlockKeys / 2];
    const int values = wait_for_slot();
    const int keys = wait_for_slot();
    begin_turn();
    start_output<0, kHalf>(values);
    start_scores(scores, keys);
    start_output<kHalf, kEarlierKeys>(values);
    pass_turn();
    has_output_ = true;
    wait_for_products<(kEarlierKeys > kHalf ? 1 : 0)>(scores);
    free_slot(keys);

    if (keys_seen_by(0) < key + kBlockKeys) mask(scores, key);
    const auto finish_output = [&] {
      wait_for_products<0>(output_);
      free_slot(values);
    };
    if (!softmax_.weigh(scores, weights_, finish_output)) {
      float decay[2];
      softmax_.raise_maximum(scores, decay);
#pragma unroll
      for (int i = 0; i < ak::kHeadDim / 2; ++i) output_[i] *= decay[half_of(i)];
      softmax_.weigh(scores, weights_, [] {});
    }
    softmax_.accept();
  }

  template <int kCount>
  __device__ void start_scores(float (&scores)[kCount], int slot) {
    const SharedMatrix keys(shared_.slots[slot], kPanelBytes);
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      wgmma<false>(scores, queries_[i], keys.descriptor(i / 4 * kPanelBytes + i % 4 * 32), i > 0);
    }
    commit_products();
  }

  template <int kFirstKey, int kEndKey>
  __device__ void start_output(int slot) {
    if constexpr (kFirstKey < kEndKey) {
      const SharedMatrix values(shared_.slots[slot], kPanelBytes);
#pragma unroll
      for (int key = kFirstKey; key < kEndKey; key += 16) {
        wgmma<true>(output_, weights_[key / 16], values.descriptor(key * kPanelChannels * 2),
                    key > 0 || has_output_);
      }
      commit_products();
    }
  }

  __device__ int keys_seen_by(int row) const {
    return tile_.token + row / kTileHeads + call_.kv_len - call_.q_len + 1;
  }

  template <int kCount>
  __device__ void mask(float (&scores)[kCount], int key) const {
    const int row = warp_ * 16 + threadIdx.x % 32 / 4;
    Softmax::mask(scores, {keys_seen_by(row) - key, keys_seen_by(row + 8) - key});
  }

  // This lane's address for moving 16 channels of 16 rows, from `first_row`, as four matrices.
  template <int kRows>
  __device__ static uint32_t fragment_address(Panels<kRows>& matrix, int first_row, int step) {
    const int lane = threadIdx.x % 32;
    const int chunk = (step % 4 * 2 + lane / 16) ^ lane % 8;
    return shared_address(matrix[step / 4][first_row + lane % 16]) + chunk * 16;
  }

  // Queries live in registers: that frees their buffer for the next tile, and spares the scores a
  // third of their reads from shared memory. Returns false after the last tile.
  __device__ bool take_tile() {
    earlier_tile_ = tile_;
    shared_.q_full.wait(q_parity_);
    q_parity_ ^= 1;
    tile_ = shared_.tile;
    tile_.keys = __shfl_sync(~0U, tile_.keys, 0);
    if (tile_.keys == 0) return false;
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      load_matrices(queries_[i], fragment_address(shared_.q, warp_ * 16, i));
    }
    fence_before_copy();  // Or the next queries can overtake these reads.
    __syncwarp();
    if (threadIdx.x % 32 == 0) shared_.q_free.arrive();
    return true;
  }

  // Each warp stores its own rows of the earlier tile, so none waits for another.
  __device__ void store_output() {
    const float scale[2] = {softmax_.normaliser(0), softmax_.normaliser(1)};
    Panels<16>& staging = shared_.out[warp_];
    wait_for_stores();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      uint32_t pairs[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float* pair = &output_[8 * i + 2 * j];
        pairs[j] = pack_bf16(pair[0] * scale[j % 2], pair[1] * scale[j % 2]);
      }
      store_matrices(fragment_address(staging, 0, i), pairs);
    }
    fence_before_copy();
    __syncwarp();
    if (!is_elected()) return;
    const Tile& tile = earlier_tile_;
    const int token = tile.token + warp_ * 16 / kTileHeads;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      store_box(maps_.map[kMapOut], {panel * kPanelChannels, tile.head, token, tile.batch},
                staging[panel]);
    }
  }

  __device__ int wait_for_slot() {
    const auto [slot, parity] = ring_.advance();
    shared_.slot_full[slot].wait(parity);
    return slot;
  }

  __device__ void free_slot(int slot) {
    const int lane = threadIdx.x % 32;
    if (lane < kCluster) shared_.slot_free[slot].arrive_in_block(lane);
  }

  __device__ void begin_turn() const {
    if (kTakeTurns) named_barrier_sync<kWorkerWarps * 32>(1 + warp_ / 4);
    begin_products();
  }

  __device__ void pass_turn() const {
    if (kTakeTurns) named_barrier_arrive<kWorkerWarps * 32>(2 - warp_ / 4);
  }

  const ak::Call& call_;
  const ak::TensorMaps& maps_;
  Shared& shared_;
  const int warp_;
  RingPosition ring_;
  int q_parity_ = 0;
  Tile tile_ = {};
  Tile earlier_tile_;
  Softmax softmax_;
  bool has_output_ = false;  // Whether output_ holds a part of the current tile's sum.
  uint32_t queries_[ak::kHeadDim / 16][4];
  uint32_t weights_[kBlockKeys / 16][4];
  float output_[ak::kHeadDim / 2];
};

}  // namespace prefill
