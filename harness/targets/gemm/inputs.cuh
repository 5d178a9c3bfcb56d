#pragma once

// The input families. In a hard round the rows of A take them in turn.

#include <autokernel/target.cuh>

namespace gemm {

// Streams of one trial's seed.
enum Stream { kA, kB, kRotation, kOutliers, kHotColumns, kSamples };

struct alignas(16) Chunk {
  __nv_bfloat16 values[8];
};

__device__ inline uint64_t draw(const ak::Trial& trial, Stream stream, uint64_t index) {
  return ak::random_bits(ak::random_bits(trial.seed, stream), index);
}

__device__ inline ak::Family family_of(const ak::Trial& trial, long long row) {
  if (trial.round == ak::kPlainRound) return ak::Family::normal;
  const auto rotation = static_cast<uint32_t>(draw(trial, kRotation, 0));
  return static_cast<ak::Family>((rotation + trial.round * trial.problem.m + row) % ak::kFamilies);
}

// Turns a standard normal value into the family's.
__device__ inline float shape_a(const ak::Trial& trial, unsigned row, unsigned column,
                                float normal) {
  constexpr int kColumnsPerOutlier = 256;
  switch (family_of(trial, row)) {
    case ak::Family::large:
      return normal * 1e6f;
    case ak::Family::tiny:
      return normal * 1e-9f;
    case ak::Family::positive:
      return fabsf(normal);
    case ak::Family::outliers:
      return draw(trial, kOutliers, column) % kColumnsPerOutlier == 0 ? normal * 1000 : normal;
    case ak::Family::one_hot:
      return draw(trial, kHotColumns, row) % trial.problem.k == column ? normal : 0;
    case ak::Family::zeros:
      return 0;
    default:
      return normal;
  }
}

// Every third row of B is positive, so that with a positive row of A the sum only grows.
__device__ inline float shape_b(const ak::Trial&, unsigned row, unsigned, float normal) {
  return row % 3 == 2 ? fabsf(normal) : normal;
}

template <auto kShape>
__device__ void fill_matrix(const ak::Trial& trial, Stream stream, __nv_bfloat16* data,
                            long long rows) {
  const uint64_t seed = ak::random_bits(trial.seed, stream);
  const auto row_chunks = static_cast<unsigned>(trial.problem.k / 8);
  for (unsigned index = ak::grid_thread(); index < rows * row_chunks; index += ak::grid_threads()) {
    Chunk chunk;
    for (int i = 0; i < 8; ++i) {
      const float2 normals = ak::random_normals(seed, 4ULL * index + i / 2);
      float value = i % 2 == 0 ? normals.x : normals.y;
      if (trial.round != ak::kPlainRound) {
        value = kShape(trial, index / row_chunks, index % row_chunks * 8 + i, value);
      }
      chunk.values[i] = __float2bfloat16(value);
    }
    reinterpret_cast<Chunk*>(data)[index] = chunk;
  }
}

}  // namespace gemm

__device__ void fill_inputs(const ak::Trial& trial) {
  gemm::fill_matrix<gemm::shape_a>(trial, gemm::kA, trial.a, trial.problem.m);
  gemm::fill_matrix<gemm::shape_b>(trial, gemm::kB, trial.b, trial.problem.n);
}
