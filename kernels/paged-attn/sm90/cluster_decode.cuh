#pragma once

// Decode of a few sequences. Each of their KV heads has a cluster, whose blocks merge their parts
// through shared memory. That spares the search for work, and the second launch.

#include <autokernel/ptx/sm90.cuh>

#include "division.cuh"
#include "key_stream.cuh"

namespace cluster_decode {

using decode::kRows;

constexpr int kBlocks = 8;
constexpr int kClusterWarps = 8;
constexpr int kClusterStepKeys = 16;
constexpr int kClusterResident = 1;
constexpr int kMostBatch = 1;

using Stream = decode::KeyStream<kClusterStepKeys>;

struct Shared {
  Matrix<kRows> q;
  union alignas(128) WarpMemory {
    Stream::Stage stage;
    Partial partials[kRows];
  } warps[kClusterWarps];
  // Block b finishes rows b, b + kBlocks and so on, and gets each block's part of them here.
  Partial inbox[kRows / kBlocks][kBlocks];
  ptx::Mbarrier arrived;
};

__host__ __device__ inline bool is_faster(const ak::Problem& problem, const ak::Gpu& gpu) {
  return problem.max_q_len * ak::kGroup <= kRows && problem.batch <= kMostBatch;
}

__host__ __device__ inline void launch(const ak::Problem& problem, ak::Plan& plan) {
  plan.launch<"decode_by_clusters">({.grid = problem.batch * ak::kKvHeads * kBlocks,
                                     .block = kClusterWarps * 32,
                                     .shared_bytes = sizeof(Shared),
                                     .cluster = kBlocks,
                                     .dependent = true});
}

__device__ inline void send_parts(int rows, int rank, Shared& shared) {
  for (unsigned i = threadIdx.x; i < rows * kShares; i += blockDim.x) {
    const unsigned row = i / kShares;
    Share share{static_cast<int>(i % kShares)};
    share.add<kClusterWarps>(
        kClusterWarps, [&](int warp) -> auto& { return shared.warps[warp].partials[row]; });
    Partial& to = shared.inbox[row / kBlocks][rank];
    ptx::st_async(row % kBlocks, &to.o[share.index], share.o, shared.arrived);
    if (share.index == 0)
      ptx::st_async(row % kBlocks, &to.max_and_sum, {share.max, share.sum}, shared.arrived);
  }
}

__device__ inline void finish_rows(const ak::Call& call, const Tile& tile, int rank,
                                   Shared& shared) {
  const int own_rows = ak::ceil_div(tile.rows.count - rank, kBlocks);
  if (threadIdx.x == 0) {
    ptx::mbarrier_arrive_expect_tx(shared.arrived,
                                   own_rows * kBlocks * (kShares + 1) * sizeof(float4));
  }
  for (unsigned i = threadIdx.x; i < own_rows * kShares; i += blockDim.x) {
    const int row = i / kShares * kBlocks + rank;
    Share share{static_cast<int>(i % kShares)};
    ptx::mbarrier_wait(shared.arrived, 0);
    share.add<kBlocks>(
        kBlocks, [&](int block) -> auto& { return shared.inbox[i / kShares][block]; });
    share.write_out(call, tile.rows.token(row), tile.rows.head(tile.kv_head, row));
  }
}

extern "C" __global__ void __launch_bounds__(kClusterWarps * 32, kClusterResident)
    decode_by_clusters(const __grid_constant__ ak::Call call) {
  extern __shared__ __align__(128) uint8_t cluster_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(cluster_memory);
  const int warp = ptx::warp_index();
  const int rank = blockIdx.x % kBlocks;
  const int sequence = blockIdx.x / kBlocks / ak::kKvHeads;
  const int own_key = (rank * kClusterWarps + warp) * kClusterStepKeys;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(shared.arrived, 1);
    ptx::fence_mbarrier_init();
  }
  ptx::cluster_arrive_relaxed();
  const int* const first_entry =
      call.page_table +
      call.table_layout.offset(sequence, min(own_key, call.max_kv_len - 1) / call.page_size);
  follow_previous_launch(call);

  // Without a window this is the first entry that is needed. It reaches the L1 with the lengths.
  asm volatile("prefetch.global.L1 [%0];" ::"l"(first_entry) : "memory");
  const Tile tile = Tile::of_sequence(call, sequence, blockIdx.x / kBlocks % ak::kKvHeads);
  const int used_tokens = call.q_starts[call.batch];
  const decode::Run run = {tile, uniform(tile.first_key(call) + own_key),
                           uniform(tile.end_key(call))};
  Stream stream(call, shared.warps[warp].stage, kBlocks * kClusterWarps * kClusterStepKeys);
  const bool has_rows = uniform(tile.rows.count) > 0;
  if (has_rows) stream.start(run, shared.q);
  clear_padding(call, used_tokens);
  ptx::cluster_wait();  // After this, all inboxes are open.
  if (!has_rows) return;

  Accumulator<kRows, kClusterStepKeys> accumulator(0);
  stream.attend(run, {}, shared.q, accumulator);
  accumulator.store(shared.warps[warp].partials, tile.rows.count);
  __syncthreads();
  send_parts(tile.rows.count, rank, shared);
  finish_rows(call, tile, rank, shared);
}

}  // namespace cluster_decode
