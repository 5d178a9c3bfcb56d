#pragma once

// The block's first warp draws tiles, and loads their queries.

#include "warpgroup_shared.cuh"

namespace warpgroups {

__host__ __device__ inline ak::TensorMapConfig query_map(const ak::Problem& problem) {
  const ak::QueryLayout& layout = problem.q_layout;
  return {.tensor = ak::Tensor::q,
          .offset_bytes = 2 * layout.first,
          .element_bytes = 2,
          .rank = 3,
          .dims = {ak::kHeadDim, ak::kQHeads, problem.tokens},
          .stride_bytes = {2 * layout.head, 2 * layout.token},
          .box = {kPanelChannels, ak::kGroup, kTileTokens},
          .swizzle_bytes = 128,
          .l2_promotion_bytes = 128};
}

class Scheduler {
 public:
  __device__ Scheduler(const ak::Call& call, const ak::TensorMaps& maps, Shared& shared)
      : call_(call), maps_(maps), shared_(shared) {}

  __device__ void run() {
    shared_.schedule.open(call_);
    int ticket = __clusterIdx().x;
#pragma unroll 1
    for (unsigned turn = 0;; ++turn) {
      prefill::Work& work = shared_.work[turn];
      shared_.schedule.take(call_, ticket, work);
      if (threadIdx.x == 0) {
        work.keep_rows(__clusterRelativeBlockRank() * kUsedRows, kUsedRows);
        ptx::mbarrier_arrive(shared_.work.arrival(turn));
        if (work.parts > 0) load_queries(work.tile, turn);
      }
      __syncwarp();
      if (turn == 0) shared_.schedule.close(call_);
      if (uniform(work.parts) == 0) return;
      ticket = __clusterRelativeBlockRank() == 0 ? draw(turn) : receive(turn);
    }
  }

 private:
  __device__ void load_queries(const Tile& tile, unsigned turn) {
    ptx::mbarrier_wait(shared_.of_q.empty, ~turn % 2);
    ptx::mbarrier_arrive_expect_tx(shared_.of_q.full, kUsedRows * kRowBytes);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::tma_load(shared_.q.box_at(0, panel), maps_.map[kMapQ],
                    int3{panel * kPanelChannels, tile.kv_head * ak::kGroup, tile.rows.token(0)},
                    shared_.of_q.full);
    }
  }

  // As late as hides the latency, since an early draw leaves the clusters uneven at the end.
  __device__ int draw(unsigned turn) {
    ptx::mbarrier_wait(shared_.nears_end, turn % 2);
    const int ticket = prefill::draw_ticket(call_, __clusterGridDimInClusters().x);
    if (threadIdx.x == 0 && __clusterSizeInBlocks() > 1) {
      ptx::st_async(1, &shared_.tickets[turn], {__int_as_float(ticket)},
                    shared_.tickets.arrival(turn));
    }
    return ticket;
  }

  __device__ int receive(unsigned turn) {
    if (threadIdx.x == 0) {
      ptx::mbarrier_arrive_expect_tx(shared_.tickets.arrival(turn), sizeof(float4));
    }
    return uniform(__float_as_int(shared_.tickets.wait_for(turn).x));
  }

  const ak::Call& call_;
  const ak::TensorMaps& maps_;
  Shared& shared_;
};

}  // namespace warpgroups
