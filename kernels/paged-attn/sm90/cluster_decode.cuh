#pragma once

// Decode with a cluster for each KV head of each sequence, whose blocks merge their parts through
// shared memory. That spares the search for work and the second launch, but a long sequence gets no
// more blocks than a short one. So it serves only where the bound on the keys is low.

#include <autokernel/ptx/sm90.cuh>

#include "decode.cuh"

namespace cluster_decode {

using decode::kRows;

template <int kBlocks, int kWarps, int kStepKeys>
struct Cluster {
  static constexpr int kThreads = kWarps * 32;
  using Stream = decode::KeyStream<kStepKeys>;

  __host__ __device__ static ak::LaunchConfig config(const ak::Problem& problem) {
    return {.grid = 1LL * problem.batch * ak::kKvHeads * kBlocks,
            .block = kThreads,
            .shared_bytes = sizeof(Cluster),
            .cluster = kBlocks,
            .dependent = true};
  }

  __device__ static void serve(const ak::Call& call) {
    extern __shared__ __align__(128) uint8_t cluster_memory[];
    reinterpret_cast<Cluster*>(cluster_memory)->attend(call);
  }

  __device__ void attend(const ak::Call& call) {
    const int warp = ptx::warp_index();
    const int rank = blockIdx.x % kBlocks;
    const int sequence = blockIdx.x / kBlocks / ak::kKvHeads;
    const int own_key = (rank * kWarps + warp) * kStepKeys;
    if (threadIdx.x == 0) {
      ptx::mbarrier_init(arrived, 1);
      ptx::fence_mbarrier_init();
    }
    ptx::cluster_arrive_relaxed();
    const int first_entry = min(own_key, call.max_kv_len - 1) / call.page_size;
    follow_previous_launch(call);

    // Without a window this is the first entry that is needed, and it comes with the lengths.
    asm volatile("prefetch.global.L1 [%0];" ::"l"(call.page_table +
                                                  call.table_layout.offset(sequence, first_entry))
                 : "memory");
    const Tile tile = Tile::of_sequence(call, sequence, blockIdx.x / kBlocks % ak::kKvHeads);
    const int used_tokens = call.q_starts[call.batch];
    const decode::Run run = {tile, uniform(tile.first_key(call) + own_key),
                             uniform(tile.end_key(call))};
    Stream stream(call, warps[warp].stage, kBlocks * kWarps * kStepKeys);
    const bool has_rows = uniform(tile.rows.count) > 0;
    if (has_rows) stream.start(run, q);
    clear_padding(call, used_tokens);
    ptx::cluster_wait();  // After this, all inboxes are open.
    if (!has_rows) return;

    Accumulator<kRows, kStepKeys> accumulator(0);
    stream.attend(run, {}, q, accumulator);
    accumulator.store(warps[warp].partials, tile.rows.count);
    __syncthreads();
    send_parts(tile.rows.count, rank);
    if (rank < tile.rows.count) finish_rows(call, tile, rank);
  }

  __device__ void send_parts(int rows, int rank) {
    for (unsigned i = threadIdx.x; i < rows * kShares; i += kThreads) {
      const unsigned row = i / kShares;
      Share share{static_cast<int>(i % kShares)};
      share.add<kWarps>(
          kWarps, [&](int warp) -> auto& { return warps[warp].partials[row]; });
      Partial& to = inbox[row / kBlocks][rank];
      ptx::st_async(row % kBlocks, &to.o[share.index], share.o, arrived);
      if (share.index == 0)
        ptx::st_async(row % kBlocks, &to.max_and_sum, {share.max, share.sum}, arrived);
    }
  }

  __device__ void finish_rows(const ak::Call& call, const Tile& tile, int rank) {
    const int own_rows = ak::ceil_div(tile.rows.count - rank, kBlocks);
    if (threadIdx.x == 0) {
      ptx::mbarrier_arrive_expect_tx(arrived, own_rows * kBlocks * (kShares + 1) * sizeof(float4));
    }
    for (unsigned i = threadIdx.x; i < own_rows * kShares; i += kThreads) {
      const int row = i / kShares * kBlocks + rank;
      Share share{static_cast<int>(i % kShares)};
      ptx::mbarrier_wait(arrived, 0);
      share.add<kBlocks>(
          kBlocks, [&](int block) -> auto& { return inbox[i / kShares][block]; });
      share.write_out(call, tile.rows.token(row), tile.rows.head(tile.kv_head, row));
    }
  }

  Matrix<kRows> q;
  union alignas(128) WarpMemory {
    typename Stream::Stage stage;
    Partial partials[kRows];
  } warps[kWarps];
  // Block b finishes rows b, b + kBlocks and so on, and gets each block's part of them here.
  Partial inbox[kRows / kBlocks][kBlocks];
  ptx::Mbarrier arrived;
};

constexpr int kLoneWarps = 12;  // knob: 8 12

constexpr bool kIsWide = ak::kHeadDim > 128;

using Lone = Cluster<8, kIsWide ? 8 : kLoneWarps, decode::kStepKeys>;
using Pair = Cluster<2, 4, kIsWide ? 16 : 32>;

// It keeps the count of a launch's threads within 32 bits.
constexpr int kMostPairs = 1 << 16;
// Of K and V, for one head of one sequence.
constexpr int kMostPairKilobytes = 4096;  // knob: 0 1024 4096

// Returns whether it has taken the problem. The limits are where `decode` draws level.
__host__ __device__ inline bool try_launch(const ak::Problem& problem, const ak::Gpu& gpu,
                                           ak::Plan& plan) {
  if (problem.max_q_len * ak::kGroup > kRows) return false;
  const long long clusters = 1LL * problem.batch * ak::kKvHeads;
  const long long kilobytes =
      smaller(problem.max_kv_len, problem.window_left + problem.max_q_len) * 2LL * kRowBytes / 1024;
  // The fewer the clusters, the less of the memory's speed they reach. The next call needs room
  // too.
  if (16 * clusters <= gpu.multiprocessors &&
      kilobytes <= larger(64 * clusters * clusters, 1024LL)) {
    plan.launch<"decode_by_eights">(Lone::config(problem));
    return true;
  }
  // The pairs must fill the card, and the longest must be a small part of what the batch can hold.
  if (2 * clusters >= gpu.multiprocessors && clusters <= kMostPairs &&
      kilobytes <= smaller<long long>(8 * clusters, kMostPairKilobytes)) {
    plan.launch<"decode_by_pairs">(Pair::config(problem));
    return true;
  }
  return false;
}

extern "C" __global__ void __launch_bounds__(Lone::kThreads, 1)
    decode_by_eights(const __grid_constant__ ak::Call call) {
  Lone::serve(call);
}

extern "C" __global__ void __launch_bounds__(Pair::kThreads, 1)
    decode_by_pairs(const __grid_constant__ ak::Call call) {
  Pair::serve(call);
}

}  // namespace cluster_decode
