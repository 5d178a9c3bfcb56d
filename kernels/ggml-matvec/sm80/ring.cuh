#pragma once

// Brings a block's tiles to shared memory, kStages ahead of their use.

#include "copies.cuh"

// An odd number of chunks puts eight lines in different banks.
constexpr int kLineChunks =
    ((kWarps * ak::kSpanBytes + kChunkBytes - 1) / kChunkBytes + kIsSkewed) | 1;
constexpr int kLineBytes = kLineChunks * kChunkBytes;

using HalfTile = uint8_t[kHalfLines][kLineBytes];

struct RingMemory {
  Copies copies;
  alignas(128) HalfTile halves[2][kStages];
};

// Tiles that have only an upper half do without the end of it.
__host__ __device__ inline int ring_bytes(int halves) {
  return sizeof(RingMemory) - (2 - halves) * kStages * sizeof(HalfTile);
}

// After the last comes the first.
__device__ inline int slice_after(const ak::Call& call, int slice) {
  return slice + kWarps < call.args[kSpans] ? slice + kWarps : 0;
}

// All threads call each function.
template <int kPanelTiles>
class Ring {
 public:
  __device__ Ring(RingMemory& memory, const ak::Call& call, int warp)
      : memory_(memory), call_(call), warp_(warp) {
    memory.copies.init(warp);
  }

  // Each stage is started once, in order, before any tile is taken.
  template <int kFirst, int kEnd>
  __device__ void start_stages() {
#pragma unroll
    for (int stage = kFirst; stage < kEnd; ++stage) {
      if (stage == 0 || has_more()) fetch_into(stage);
      memory_.copies.commit();
    }
  }

  // Waits for the next tile, calls `use` on its halves, then fetches another into its place. `use`
  // must end by storing what it made of the tile, or a copy could overtake reads that are queued.
  template <typename Use>
  __device__ void take(Use use) {
    const int stage = taken_ % kStages;
    memory_.copies.wait(stage, taken_++ / kStages);
    use(memory_.halves[0][stage], memory_.halves[1][stage]);
    if (has_more()) {
      __syncthreads();
      fetch_into(stage);
    }
    memory_.copies.commit();
  }

 private:
  __device__ bool has_more() const {
    return tile_ < call_.args[kTiles];
  }

  // A warp copies a line.
  __device__ void fetch_into(int stage) {
#pragma unroll
    for (int first = 0; first < kTileLines; first += kWarps) {
      const unsigned line = first + warp_;
      memory_.copies.start(stage, memory_.halves[line / kHalfLines][stage][line % kHalfLines],
                           Line(call_, line).chunks(tile_, slice_, kWarps));
    }
    if (++tile_ % kPanelTiles != 0 && has_more()) return;
    slice_ = slice_after(call_, slice_);
    if (slice_ > 0) tile_ = (tile_ - 1) / kPanelTiles * kPanelTiles;
  }

  RingMemory& memory_;
  const ak::Call& call_;
  int warp_;
  unsigned tile_ = 0;  // The next to fetch.
  int slice_ = 0;
  unsigned taken_ = 0;
};
