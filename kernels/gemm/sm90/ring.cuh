#pragma once

// The ring in shared memory through which tensor copies feed the warpgroups' products.

#include "wgmma.cuh"

// A swizzled row has 128 bytes. Inputs and output move in panels of that width.
constexpr int kPanelColumns = 64;
template <int kRows>
using Panel = __nv_bfloat16[kRows][kPanelColumns];

enum Map { kMapA, kMapB, kMapC };

__host__ __device__ inline ak::TensorMapConfig map_of(ak::Tensor tensor, long long rows,
                                                      long long columns, int box_rows,
                                                      int promotion_bytes) {
  return {.tensor = tensor,
          .element_bytes = 2,
          .rank = 2,
          .dims = {columns, rows},
          .stride_bytes = {2 * columns},
          .box = {kPanelColumns, box_rows},
          .swizzle_bytes = 128,
          .l2_promotion_bytes = promotion_bytes};
}

struct RingPosition {
  int slot = 0;
  int parity = 0;
};

// For a tile of kRows by kColumns. A slot holds one step along k, of kStepPanels panels.
template <int kRows, int kColumns, int kStepPanels, int kMostBytes>
struct Ring {
  struct Slot {
    Panel<kRows> a[kStepPanels];
    Panel<kColumns> b[kStepPanels];
  };
  static constexpr int kSlots = kMostBytes / sizeof(Slot);

  // A slot is free once this many warps have arrived.
  __device__ void init_barriers(int warps) {
    for (Barrier& barrier : slot_full) barrier.init(1);
    for (Barrier& barrier : slot_free) barrier.init(warps);
    Barrier::publish();
  }

  // Returns where it was.
  __device__ static RingPosition advance(RingPosition& position) {
    const RingPosition before = position;
    if (++position.slot == kSlots) position = {0, position.parity ^ 1};
    return before;
  }

  // Waits for the next slot, starts a warpgroup's products on it, and returns the slot.
  __device__ int start_products(RingPosition& position, int warpgroup, float (&sums)[kColumns / 2],
                                bool accumulate) {
    const auto [slot, parity] = advance(position);
    const auto& [a, b] = slots[slot];
    slot_full[slot].wait(parity);
    begin_products();
#pragma unroll
    for (int column = 0; column < kStepPanels * kPanelColumns; column += 16) {
      const int panel = column / kPanelColumns;
      const int within = column % kPanelColumns * 2;
      wgmma(sums, describe_rows(a[0][64 * warpgroup], panel * sizeof a[0] + within),
            describe_rows(b, panel * sizeof b[0] + within), accumulate || column > 0);
    }
    commit_products();
    return slot;
  }

  Slot slots[kSlots];
  Barrier slot_full[kSlots];
  Barrier slot_free[kSlots];
};
