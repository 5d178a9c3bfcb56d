#pragma once

// Shared memory, and the one thread of each block that fills it.

#include "prefill_tiles.cuh"

namespace prefill {

constexpr int kWorkerWarps = kTileRows / 16;
constexpr int kSlots = 5;  // knob: 3 4 5

// A swizzled row has at most 128 bytes, so a matrix is stored as panels of 64 channels.
constexpr int kPanelChannels = 64;
constexpr int kPanels = ak::kHeadDim / kPanelChannels;
template <int kRows>
using Panels = __nv_bfloat16[kPanels][kRows][kPanelChannels];

enum Map { kMapQ, kMapK, kMapV, kMapOut };

struct Shared {
  // Blocks of K and V pass through one ring, in the order of use.
  Panels<kBlockKeys> slots[kSlots];
  Panels<kTileRows> q;
  Panels<16> out[kWorkerWarps];
  Tile tile;  // Arrives with q.
  Barrier slot_full[kSlots];
  Barrier slot_free[kSlots];
  Barrier q_full;
  Barrier q_free;

  __device__ void init_barriers() {
    for (Barrier& barrier : slot_full) barrier.init(1);
    for (Barrier& barrier : slot_free) barrier.init(kWorkerWarps * kCluster);
    q_full.init(1);
    q_free.init(kWorkerWarps);
    Barrier::publish();
  }
};

struct RingPosition {
  // Returns where it was.
  __device__ RingPosition advance() {
    const RingPosition before = *this;
    if (++slot == kSlots) *this = {0, parity ^ 1};
    return before;
  }

  int slot = 0;
  int parity = 0;
};

class Loader {
 public:
  __device__ Loader(const ak::TensorMaps& maps, Shared& shared) : maps_(maps), shared_(shared) {}

  __device__ void run(const ak::Call& call, Tile tile) {
    for (int round = 0; tile.keys > 0; tile = tile_of_round(call, ++round)) {
      load_queries(tile);
      for (int key = diagonal_block_start(tile); key >= 0; key -= kBlockKeys) {
        load_block(kMapK, {0, tile.head / ak::kGroup, key, tile.batch});
        load_block(kMapV, {0, tile.head / ak::kGroup, key, tile.batch});
      }
    }
    load_queries(tile);
  }

 private:
  __device__ void load_queries(const Tile& tile) {
    shared_.q_free.wait(q_parity_ ^= 1);
    shared_.tile = tile;
    if (tile.keys == 0) return shared_.q_full.arrive();
    shared_.q_full.arrive_expecting(sizeof shared_.q);
    for (int panel = 0; panel < kPanels; ++panel) {
      load_box(shared_.q[panel], maps_.map[kMapQ],
               {panel * kPanelChannels, tile.head, tile.token, tile.batch}, shared_.q_full);
    }
  }

  // Each block of the cluster fetches its share of the keys for all.
  __device__ void load_block(Map map, Corner at) {
    const auto [slot, parity] = ring_.advance();
    const int first_row = blockIdx.x % kCluster * (kBlockKeys / kCluster);
    shared_.slot_free[slot].wait(parity ^ 1);
    shared_.slot_full[slot].arrive_expecting(sizeof shared_.slots[slot]);
    for (int panel = 0; panel < kPanels; ++panel) {
      load_box<kCluster>(shared_.slots[slot][panel][first_row], maps_.map[map],
                         {panel * kPanelChannels, at.head, at.token + first_row, at.batch},
                         shared_.slot_full[slot]);
    }
  }

  const ak::TensorMaps& maps_;
  Shared& shared_;
  RingPosition ring_;
  int q_parity_ = 0;
};

}  // namespace prefill
