#pragma once

// Shared memory, and the producer: the one thread of each block that fills it.

#include "pipeline.cuh"
#include "tiles.cuh"

constexpr int kConsumerWarps = kTileRows / 16;

struct Shared {
  Panel<16> out[kConsumerWarps][2];
  Pipeline<kTileRows, kTileColumns, 1, (192 << 10)> pipeline;
};

// Runs ahead across tiles, so the next tile's first steps arrive while the last is being stored.
__device__ inline void load_tiles(const ak::Call& call, const ak::TensorMaps& maps,
                                  Shared& shared) {
  // Each block of the cluster fetches its share of b for all.
  const int share = blockIdx.x % kCluster * (kTileColumns / kCluster);
  const int steps = ak::ceil_div(call.k, kPanelColumns);
  // Tiles go up and down k in turn, so each starts on the part that the last left in the L2 cache.
  int k = 0;
  int stride = kPanelColumns;
  auto& pipeline = shared.pipeline;
  PipelineState state;
  Tiles(call).for_each([&](Corner tile) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step, k += stride) {
      const auto [stage, parity] = pipeline.advance(state);
      ptx::Mbarrier& full = pipeline.stage_full[stage];
      ptx::mbarrier_wait(pipeline.stage_empty[stage], parity ^ 1);
      ptx::mbarrier_arrive_expect_tx(full, sizeof pipeline.stages[stage]);
      ptx::tma_load(pipeline.stages[stage].a, maps.map[kMapA], int2{k, tile.row}, full);
      ptx::tma_load_multicast(pipeline.stages[stage].b[0][share], maps.map[kMapB],
                              int2{k, tile.column + share}, full, kCluster);
    }
    // Turn round, and go back to the step that was loaded last.
    stride = -stride;
    k += stride;
  });
}
