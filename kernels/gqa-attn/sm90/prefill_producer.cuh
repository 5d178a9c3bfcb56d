#pragma once

// Shared memory, and the producer: the one thread of each block that fills it by TMA.

#include "prefill_scheduler.cuh"

namespace prefill {

constexpr int kConsumerWarps = kTileRows / 16;
constexpr int kStages = 5;  // knob: 3 4 5

// A swizzled row has at most 128 bytes, so a matrix is stored as panels of 64 channels.
constexpr int kPanelChannels = 64;
constexpr int kPanels = ak::kHeadDim / kPanelChannels;
template <int kRows>
using Panels = __nv_bfloat16[kPanels][kRows][kPanelChannels];

// The address of a 16-byte chunk of a row, under the 128-byte swizzle.
// https://docs.nvidia.com/cuda/parallel-thread-execution/#tensor-swizzling-modes
template <int kRows>
__device__ uint32_t chunk_address(Panels<kRows>& matrix, unsigned row, unsigned chunk) {
  return ptx::shared_address(matrix[chunk / 8][row]) + (chunk % 8 ^ row % 8) * 16;
}

// For ldmatrix and stmatrix of 16 rows by 16 channels. Lane l gives the (l % 16)-th row.
template <int kRows>
__device__ uint32_t fragment_address(Panels<kRows>& matrix, unsigned row, int step) {
  return chunk_address(matrix, row, step % 4 * 2 + threadIdx.x % 32 / 16) +
         step / 4 * sizeof matrix[0];
}

enum Map { kMapQ, kMapK, kMapV, kMapOut };

// Where a box starts in a tensor map.
struct Corner {
  int channel, head, token, batch;
};

struct Shared {
  // Blocks of K and V share the stages of one circular buffer, in the order of use.
  Panels<kBlockKeys> stages[kStages];
  Panels<kTileRows> q;
  Panels<16> out[kConsumerWarps];
  Tile tile;  // Arrives with q.
  ptx::Mbarrier stage_full[kStages];
  ptx::Mbarrier stage_empty[kStages];
  ptx::Mbarrier q_full;
  ptx::Mbarrier q_empty;
  Mailbox mailboxes[kMailboxes];

  __device__ void init_barriers() {
    for (ptx::Mbarrier& barrier : stage_full) ptx::mbarrier_init(barrier, 1);
    for (ptx::Mbarrier& barrier : stage_empty) {
      ptx::mbarrier_init(barrier, kConsumerWarps * cluster_size());
    }
    ptx::mbarrier_init(q_full, 1);
    ptx::mbarrier_init(q_empty, kConsumerWarps);
    for (Mailbox& mailbox : mailboxes) ptx::mbarrier_init(mailbox.full, 1);
    ptx::fence_mbarrier_init();
  }
};

struct PipelineState {
  // Returns where it was.
  __device__ PipelineState advance() {
    const PipelineState before = *this;
    if (++stage == kStages) *this = {0, parity ^ 1};
    return before;
  }

  int stage = 0;
  int parity = 0;
};

class Producer {
 public:
  __device__ Producer(const ak::TensorMaps& maps, Shared& shared) : maps_(maps), shared_(shared) {}

  __device__ void run(const ak::Call& call, Tile tile) {
    Scheduler scheduler(call, shared_.mailboxes);
    for (; tile.end_key > 0; tile = scheduler.next_tile()) {
      load_queries(tile);
      for (int key = last_block_start(tile); key >= tile.first_key; key -= kBlockKeys) {
        if (key == tile.first_key) scheduler.request_tile();
        load_block(kMapK, {0, tile.head / ak::kGroup, key, tile.batch});
        load_block(kMapV, {0, tile.head / ak::kGroup, key, tile.batch});
      }
    }
    load_queries(tile);
  }

 private:
  __device__ void load_queries(const Tile& tile) {
    ptx::mbarrier_wait(shared_.q_empty, q_parity_ ^= 1);
    shared_.tile = tile;
    if (tile.end_key == 0) return ptx::mbarrier_arrive(shared_.q_full);
    ptx::mbarrier_arrive_expect_tx(shared_.q_full, kUsedRows * kRowBytes);
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::tma_load(shared_.q[panel], maps_.map[kMapQ],
                    int4{panel * kPanelChannels, tile.head, tile.token, tile.batch},
                    shared_.q_full);
    }
  }

  // Each block of the cluster fetches its share of the keys for all.
  __device__ void load_block(Map map, Corner at) {
    const auto [stage, parity] = pipeline_.advance();
    const int first_row = cluster_rank() * (kBlockKeys / kLargestCluster);
    ptx::mbarrier_wait(shared_.stage_empty[stage], parity ^ 1);
    ptx::mbarrier_arrive_expect_tx(shared_.stage_full[stage], sizeof shared_.stages[stage]);
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::tma_load_multicast(shared_.stages[stage][panel][first_row], maps_.map[map],
                              int4{panel * kPanelChannels, at.head, at.token + first_row, at.batch},
                              shared_.stage_full[stage], cluster_size());
    }
  }

  const ak::TensorMaps& maps_;
  Shared& shared_;
  PipelineState pipeline_;
  int q_parity_ = 0;
};

}  // namespace prefill
