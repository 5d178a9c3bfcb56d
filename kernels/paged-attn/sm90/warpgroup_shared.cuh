#pragma once

// Prefill with specialised warps: one draws tiles, three load K and V, and two warpgroups compute,
// each on 64 rows of a tile. They meet only through rings in shared memory. The two blocks of a
// cluster take the halves of a taller tile, and share each load.

#include <autokernel/ptx/wgmma.cuh>

#include "prefill_schedule.cuh"

namespace warpgroups {

constexpr int kBlockKeys = 128;
// A loader knows only that the stage kLoaderWarps + kStages before its own has been released. That
// must imply the one 2 kStages before, or it mistakes the phase. But a K is released before the V
// that precedes it, so 4 stages are a race.
constexpr int kStages = 5;
// TMA copies this many neighbouring slots of a page at a time.
constexpr int kPieceKeys = 16;

constexpr int kLoaderWarps = 3;
static_assert(kStages >= kLoaderWarps + 2);
constexpr int kProducerWarps = 1 + kLoaderWarps;
constexpr int kConsumerWarps = 8;
constexpr int kThreads = (kProducerWarps + kConsumerWarps) * 32;
constexpr int kProducerRegisters = 56;
constexpr int kConsumerRegisters = 224;

constexpr int kTileRows = kConsumerWarps * 16;
// A TMA box is whole tokens.
constexpr int kTileTokens = kTileRows / ak::kGroup;
constexpr int kUsedRows = kTileTokens * ak::kGroup;

constexpr int kPanelChannels = 64;
constexpr int kPanels = kRowChunks / 8;

enum Map { kMapQ, kMapK, kMapV };

// A matrix as wgmma reads it: panels of 64 channels, with the chunks of each row swizzled.
template <int kRows>
struct alignas(1024) Panels {
  static constexpr int kPanelBytes = kRows * 128;

  __device__ static unsigned place(unsigned row, unsigned chunk) {
    return (chunk / 8 * kRows + row) * 8 + (chunk ^ row) % 8;
  }

  __device__ uint32_t address(unsigned row, unsigned chunk) const {
    return ptx::shared_address(chunks) + place(row, chunk) * 16;
  }

  __device__ void* box_at(int first_row, int panel) {
    return &chunks[(panel * kRows + first_row) * 8];
  }

  // Of 16 channels, from `first_row` on.
  __device__ uint64_t descriptor(int first_row, int step) const {
    return ptx::descriptor(ptx::shared_matrix(chunks, kPanelBytes),
                           step / 4 * kPanelBytes + first_row * 128 + step % 4 * 32);
  }

  uint4 chunks[kRows * kRowChunks];
};

struct Handover {
  ptx::Mbarrier full;
  ptx::Mbarrier empty;  // Every warp that reads the buffer arrives.
};

// Where a side is in the ring of stages.
struct Cursor {
  // Returns where it was.
  __device__ Cursor advance(int steps = 1) {
    const Cursor before = *this;
    index += steps;
    if (index >= kStages) *this = {index - kStages, parity ^ 1};
    return before;
  }

  int index = 0;
  int parity = 0;
};

// A ring with no way back: the other barriers keep its writer less than a lap ahead.
template <typename Item, int kSize>
struct Queue {
  __device__ Item& operator[](unsigned turn) { return items[turn % kSize]; }
  __device__ ptx::Mbarrier& arrival(unsigned turn) { return arrivals[turn % kSize]; }

  __device__ const Item& wait_for(unsigned turn) {
    ptx::mbarrier_wait(arrival(turn), turn / kSize % 2);
    return (*this)[turn];
  }

  Item items[kSize];
  ptx::Mbarrier arrivals[kSize];
};

struct Shared {
  __device__ void init_barriers() {
    for (Handover& handover : of_stages) {
      ptx::mbarrier_init(handover.full, 1);
      ptx::mbarrier_init(handover.empty, kConsumerWarps * __clusterSizeInBlocks());
    }
    ptx::mbarrier_init(of_q.full, 1);
    ptx::mbarrier_init(of_q.empty, kConsumerWarps);
    ptx::mbarrier_init(nears_end, 1);
    for (ptx::Mbarrier& arrival : work.arrivals) ptx::mbarrier_init(arrival, 1);
    for (ptx::Mbarrier& arrival : tickets.arrivals) ptx::mbarrier_init(arrival, 1);
    ptx::fence_mbarrier_init();
  }

  Panels<kBlockKeys> stages[kStages];  // Blocks of K and of V, in turn.
  Panels<kTileRows> q;
  Panels<kTileRows> out;
  Handover of_stages[kStages];
  Handover of_q;
  ptx::Mbarrier nears_end;  // A loader says that it is time to draw the next tile.
  // The tile that is being stored, the current one, the one in `q`, and one just drawn.
  Queue<prefill::Work, 4> work;
  Queue<float4, 8> tickets;  // From the cluster's first block to its second, in the bits of x.
  prefill::Schedule<kBlockKeys, kPieceKeys> schedule;
};

}  // namespace warpgroups
