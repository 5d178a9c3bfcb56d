#pragma once

// Prefill with specialised warps: one warpgroup gathers Q, K and V, and two compute, each on 64
// rows of a tile. They meet only through rings of buffers in shared memory.

#include <autokernel/ptx/wgmma.cuh>

#include "prefill_schedule.cuh"

namespace warpgroups {

constexpr int kBlockKeys = 128;  // knob: 64 128
constexpr int kStages = 5;       // knob: 3 4 5
// It spares the scores a third of their reads from shared memory.
constexpr bool kQueriesInRegisters = true;  // knob: false true

constexpr int kProducerWarps = 4;
constexpr int kConsumerWarps = 8;
constexpr int kThreads = (kProducerWarps + kConsumerWarps) * 32;
constexpr int kProducerRegisters = 56;
constexpr int kConsumerRegisters = 224;
constexpr int kTileRows = kConsumerWarps * 16;

// Named barriers. A consumer warpgroup waits for its turn at kFirstTurn plus its index.
constexpr int kFirstTurn = 1;
constexpr int kProducersMeet = 3;

constexpr int kPanelChunks = 8;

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

  // Of 16 channels, from `first_row` on.
  __device__ uint64_t descriptor(int first_row, int step) const {
    return ptx::descriptor(ptx::shared_matrix(chunks, kPanelBytes),
                           step / 4 * kPanelBytes + first_row * 128 + step % 4 * 32);
  }

  uint4 chunks[kRows * kRowChunks];
};

struct Handover {
  ptx::Mbarrier full;   // Every producer thread arrives, as its copies land.
  ptx::Mbarrier empty;  // Every consumer warp arrives.
};

struct RingPlace {
  int index;
  int parity;
};

// Both sides go round a ring in the same order.
template <int kSize>
class Cursor {
 public:
  __device__ RingPlace advance() {
    const RingPlace place = steps_ < kSize ? RingPlace{steps_, 0} : RingPlace{steps_ - kSize, 1};
    steps_ = steps_ + 1 == 2 * kSize ? 0 : steps_ + 1;
    return place;
  }

 private:
  int steps_ = 0;  // Over two laps, which takes one register.
};

struct Shared {
  __device__ void init_barriers() {
    const auto init = [](Handover& handover) {
      ptx::mbarrier_init(handover.full, kProducerWarps * 32);
      ptx::mbarrier_init(handover.empty, kConsumerWarps);
    };
    for (Handover& handover : of_tiles) init(handover);
    for (Handover& handover : of_stages) init(handover);
  }

  // A tile's output leaves through its Q, while the next tile's arrives.
  Panels<kTileRows> q[2];
  Panels<kBlockKeys> stages[kStages];  // Blocks of K and of V, in turn.
  prefill::Work work[2];
  Handover of_tiles[2];
  Handover of_stages[kStages];
  prefill::Schedule<kTileRows, kBlockKeys> schedule;
};

}  // namespace warpgroups
