#pragma once

// Estimates of a launch's time in nanoseconds, which the plan compares. The constants were fitted
// on an H100. They are integers, so that the host and the device choose alike.

#include "decode.cuh"
#include "prefill.cuh"

namespace cost {

using Nanoseconds = long long;

__host__ __device__ constexpr long long larger(long long a, long long b) {
  return a > b ? a : b;
}

__host__ __device__ constexpr long long smaller(long long a, long long b) {
  return a < b ? a : b;
}

__host__ __device__ inline Nanoseconds of_memory(const ak::Problem& problem, const ak::Gpu& gpu) {
  const long long rows =
      combine::rows_of(problem) + 1LL * problem.batch * problem.kv_len * ak::kKvHeads;
  return rows * 2 * kRowBytes / (23 * gpu.multiprocessors);
}

__host__ __device__ inline Nanoseconds of_combine(const ak::Problem& problem, int splits) {
  return splits == 1 ? 0 : 1250 + combine::scratch_bytes(problem, splits) / 2048;
}

__host__ __device__ inline Nanoseconds of(const ak::Problem& problem, const ak::Gpu& gpu,
                                          const decode::Config& config) {
  const int rows = decode::rows_per_kv_head(problem);
  const int row_tiles = ak::ceil_div(rows, 16);
  const long long blocks =
      1LL * problem.batch * ak::kKvHeads * row_tiles * config.cluster * config.splits;
  const long long bytes =
      sizeof(decode::Stage) * ak::ceil_div(problem.kv_len, decode::kStepKeys * config.warps *
                                                               config.cluster * config.splits);
  const int usable =
      larger(config.cluster > 2 ? gpu.multiprocessors * 7 / 8 : gpu.multiprocessors, 1);
  const long long per_sm = ak::ceil_div(blocks, usable);
  const long long waves = ak::ceil_div(per_sm, (rows > 8 ? 10 : 12) / config.warps);
  const Nanoseconds overhead =
      1070 + ak::ceil_div(smaller(rows, 16), config.warps) * 250 + (config.cluster > 1 ? 300 : 0);
  const Nanoseconds busy =
      (waves - 1) * overhead +
      larger(per_sm * config.warps * bytes / (rows > 8 ? 80 : 100), waves * bytes / 28);
  const Nanoseconds memory = of_memory(problem, gpu) * (19 + smaller(row_tiles, 1024)) / 20;
  const Nanoseconds tail = waves > 1                          ? bytes / 30
                           : blocks > gpu.multiprocessors / 2 ? blocks * config.warps * 2 / 5
                                                              : 0;
  return 900 + overhead + larger(memory, busy) + tail + of_combine(problem, config.splits);
}

__host__ __device__ inline Nanoseconds of(const ak::Problem& problem, const ak::Gpu& gpu,
                                          const prefill::Config& config) {
  const long long tiles = 1LL * prefill::count_strips(problem, config.splits) *
                          prefill::tiles_per_strip(problem, config.cluster);
  const long long rounds = ak::ceil_div(tiles, gpu.multiprocessors / config.cluster);
  const long long longest = ak::ceil_div(problem.kv_len, prefill::kBlockKeys * config.splits);
  const long long mean =
      problem.kv_len - larger(problem.q_len - config.cluster * prefill::kTileTokens, 0) / 2 + 32;
  const long long steps = larger(longest, rounds * mean / (prefill::kBlockKeys * config.splits));
  const Nanoseconds step = (ak::kHeadDim == 128 ? 1280 : 950) + (config.cluster == 1 ? 20 : 0);
  const Nanoseconds busy = rounds * 1000 + steps * step;
  const Nanoseconds memory = of_memory(problem, gpu);
  return 3400 + larger(memory, busy) + smaller(memory, busy) / 8 +
         of_combine(problem, config.splits);
}

}  // namespace cost
