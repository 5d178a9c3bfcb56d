#pragma once

// Few rows, where reading b is the limit: a stream of weights with no prologue, and an epilogue
// that only rounds.

#include "cut.cuh"
#include "dynamic_shared.cuh"
#include "weight_stream.cuh"

template <StreamShape kShape>
struct FewRows {
  using Stream = WeightStream<kShape>;
  using Shared = typename Stream::Shared;
  static constexpr int kThreads = 32 * kShape.warps;

  __host__ __device__ static Cut cut(const ak::Problem& problem, const ak::Gpu& gpu) {
    constexpr int kDriverBytes = 1024;  // Of shared memory, for each block.
    const int resident = gpu.shared_bytes_per_multiprocessor / (sizeof(Shared) + kDriverBytes);
    const auto cut_in = [&](int multiple) {
      return cut_evenly(problem, kShape.input_rows, kShape.weight_rows, multiple,
                        resident * gpu.multiprocessors);
    };
    // Narrower tiles pay only where they even out the waves.
    const Cut whole = cut_in(kShape.weight_rows);
    return whole.waves == 1 ? whole : cut_in(2);
  }

  __host__ __device__ static ak::LaunchConfig configure(const ak::Problem& problem,
                                                        const ak::Gpu& gpu) {
    const Cut tiles = cut(problem, gpu);
    return {.grid = {tiles.across, tiles.down},
            .block = kThreads,
            .shared_bytes = sizeof(Shared),
            .args = {tiles.rows, tiles.columns}};
  }

  __device__ static void run(const ak::Call& call) {
    const unsigned n = call.n;
    const unsigned k = call.k;
    const unsigned top = blockIdx.y * call.args[kArgRows];
    const unsigned left = blockIdx.x * call.args[kArgColumns];
    const int rows = min(call.args[kArgRows], static_cast<int>(call.m - top));
    const int columns = min(call.args[kArgColumns], static_cast<int>(n - left));

    Stream stream(dynamic_shared<Shared>(), k, columns,
                  [&](int row) { return call.b + (left + row) * k; });
    stream.multiply(rows, [&](int row) { return call.a + (top + row) * k; });

#pragma unroll
    for (int first = 0; first < kShape.input_rows * kShape.weight_rows; first += 2 * kThreads) {
      const int row = (first + 2 * threadIdx.x) / kShape.weight_rows;
      const int column = (first + 2 * threadIdx.x) % kShape.weight_rows;
      if (row >= rows || column >= columns) continue;
      const float2 sums = stream.sum_pair(row, column);
      reinterpret_cast<uint32_t&>(call.c[(top + row) * n + left + column]) =
          ptx::cvt_bf16x2(sums.x, sums.y);
    }
  }
};
