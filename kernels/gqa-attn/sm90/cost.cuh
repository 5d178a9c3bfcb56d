#pragma once

// Estimates of a launch's time, which the plan compares. The constants were fitted to an H100 over
// several hundred sizes. All arithmetic is in integers, so that host and device choose alike.

#include "decode.cuh"
#include "prefill.cuh"

namespace cost {

using Nanoseconds = long long;

// Two activities that overlap take as long as the longer, and up to `percent` more if they are
// close.
__host__ __device__ inline Nanoseconds overlapped(Nanoseconds a, Nanoseconds b, int percent) {
  const Nanoseconds longer = larger(larger(a, b), 1);
  const Nanoseconds shorter = smaller(a, b);
  return longer + shorter * (shorter * percent / longer) / 100;
}

// Of moving every tensor once. Bandwidth is taken to grow with the count of multiprocessors.
__host__ __device__ inline Nanoseconds of_memory(const ak::Problem& problem, const ak::Gpu& gpu) {
  constexpr int kBytesPerMicrosecond = 23700;
  const long long keys = 1LL * problem.batch * problem.kv_len * ak::kKvHeads;
  const long long bytes = (combine::rows_of(problem) + keys) * 2 * kRowBytes;
  return bytes * 1000 / (kBytesPerMicrosecond * gpu.multiprocessors);
}

__host__ __device__ inline Nanoseconds of_combine(const ak::Problem& problem, int splits) {
  constexpr Nanoseconds kLaunch = 1080;
  constexpr int kBytesPerNanosecond = 2048;
  return splits == 1 ? 0 : kLaunch + combine::scratch_bytes(problem, splits) / kBytesPerNanosecond;
}

__host__ __device__ inline Nanoseconds of(const ak::Problem& problem, const ak::Gpu& gpu,
                                          const decode::Config& config) {
  constexpr Nanoseconds kLaunch = 1340, kBlock = 955, kMergeRow = 245, kCluster = 175;
  const auto [warps, cluster, splits] = config;
  const int rows = smaller(decode::rows_per_kv_head(problem), decode::kMostTileRows);
  const long long blocks = decode::count_tiles(problem) * cluster * splits;

  // Clusters of more than two blocks do not fit into every multiprocessor. Shared memory limits the
  // resident warps, and for 16 rows registers do.
  const int usable = cluster > 2 ? gpu.multiprocessors * 7 / 8 : gpu.multiprocessors;
  const int resident = (rows > 8 ? 10 : 12) / warps;
  const long long turns = ak::ceil_div(blocks, usable);
  const long long waves = ak::ceil_div(turns, resident);

  // A multiprocessor is bound by its own throughput, or by how fast one warp can stream.
  const long long warp_bytes =
      1LL * ak::ceil_div(problem.kv_len, decode::kStepKeys * warps * cluster * splits) *
      decode::kStepBytes;
  const Nanoseconds alone = warp_bytes * 10 / 247;
  const Nanoseconds overhead =
      kBlock + ak::ceil_div(rows, warps) * kMergeRow + (cluster > 1 ? kCluster : 0);
  const Nanoseconds busy =
      (waves - 1) * overhead +
      larger(turns * warps * warp_bytes / (rows > 8 ? 84 : 168), waves * alone);

  // Further row tiles read K and V again, mostly from the L2 cache.
  Nanoseconds memory = of_memory(problem, gpu);
  memory += memory * (decode::row_tiles(problem) - 1) / 13;

  // Memory idles while the last blocks of several waves run out, or when those of one wave are
  // spread unevenly. It also slows with the warps that stream at once.
  const long long slots = turns * gpu.multiprocessors;
  Nanoseconds waste = smaller(blocks, usable * resident) * warps * 18 / 100;
  if (waves > 1) {
    waste += alone / 3;
  } else if (blocks > gpu.multiprocessors / 2) {
    waste += memory * (slots - blocks) / (12 * slots);
  } else if (cluster < kMergeWidth) {
    waste += memory / 40;
  }
  if (resident > 1 && turns > 1) waste += memory / 64;
  // Blocks that ask for all their keys at once end together, and none is resident to follow them.
  const bool loads_once = warp_bytes <= decode::kStages * decode::kStepBytes;
  if (loads_once && resident == 1 && waves > 1) waste += kBlock;
  return kLaunch + overhead + overlapped(memory, busy, 21) + waste + of_combine(problem, splits);
}

__host__ __device__ inline Nanoseconds of(const ak::Problem& problem, const ak::Gpu& gpu,
                                          const prefill::Config& config) {
  constexpr Nanoseconds kLaunch = 3560, kTile = 985, kStep = ak::kHeadDim == 128 ? 1280 : 940;
  const auto [cluster, splits] = config;
  const long long rounds =
      ak::ceil_div(prefill::count_tiles(problem, config), gpu.multiprocessors / cluster);

  // The busiest block has the longest tile, or one of mean length in each round.
  const int step_keys = prefill::kBlockKeys * splits;
  const long long mean_keys =
      problem.kv_len - larger(problem.q_len - cluster * prefill::kTileTokens, 0) / 2 + 32;
  const long long keys = larger(rounds * larger(mean_keys, step_keys),
                                ak::ceil_div(problem.kv_len, step_keys) * step_keys);
  const Nanoseconds busy = rounds * kTile + keys * 4 / step_keys * (kStep / 4);

  // Without multicast, neighbouring tiles each fetch the keys that they share.
  Nanoseconds time = overlapped(of_memory(problem, gpu), busy, 29);
  if (cluster == 1 && problem.q_len > prefill::kTileTokens) time += time / 25;
  return kLaunch + time + of_combine(problem, splits);
}

}  // namespace cost
