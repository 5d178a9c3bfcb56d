#pragma once

// The reference, in fp32, and the accuracy rule. For an element with products p,
//
//   error = |c - sum p| / max(|sum p|, sqrt(sum p^2)).
//
// The second term is the size that the sum has without cancellation, so an element that happens to
// be almost nothing needs no absolute tolerance.

#include <autokernel/target.cuh>

#include "inputs.cuh"

namespace gemm {

// Infinite for NaN, which fmaxf would drop.
__device__ inline float element_error(const ak::Trial& trial, long long row, long long column) {
  const auto [m, n, k] = trial.problem;
  const auto* a = reinterpret_cast<const uint4*>(trial.a + row * k);
  const auto* b = reinterpret_cast<const uint4*>(trial.b + column * k);
  float sum = 0;
  float squares = 0;
#pragma unroll 4
  for (int chunk = 0; chunk < k / 8; ++chunk) {
    const auto left = __builtin_bit_cast(Chunk, a[chunk]);
    const auto right = __builtin_bit_cast(Chunk, b[chunk]);
    float part = 0;
    for (int i = 0; i < 8; ++i) {
      const float product = __bfloat162float(left.values[i]) * __bfloat162float(right.values[i]);
      part += product;
      squares += product * product;
    }
    sum += part;
  }
  const float miss = fabsf(__bfloat162float(trial.c[row * n + column]) - sum);
  const float error = miss / fmaxf(fmaxf(fabsf(sum), sqrtf(squares)), 1e-30f);
  return error >= 0 ? error : INFINITY;
}

// One secret element is compared in each stretch of this many columns, in every row.
__device__ inline int stretch_of(const ak::Trial& trial) {
  constexpr double kCheapProducts = 1 << 30;
  constexpr int kLongestThorough = 32;
  constexpr int kSpotCheck = 512;
  const double products = 1.0 * trial.problem.m * trial.problem.n * trial.problem.k;
  const int longest = trial.thorough ? kLongestThorough : kSpotCheck;
  const double budget = trial.thorough ? kCheapProducts : kCheapProducts / 64;
  int stretch = 1;
  while (stretch < longest && products > budget * stretch) stretch *= 2;
  return stretch;
}

}  // namespace gemm

// A block takes a row, and reports its worst element.
__device__ void compare_outputs(const ak::Trial& trial) {
  const auto [m, n, k] = trial.problem;
  const long long stretch = gemm::stretch_of(trial);
  for (long long row = blockIdx.x; row < m; row += gridDim.x) {
    float error = 0;
    for (long long first = threadIdx.x * stretch; first < n; first += blockDim.x * stretch) {
      const uint64_t secret = gemm::draw(trial, gemm::kSamples, row * n + first);
      const long long column = first + secret % min(stretch, n - first);
      error = fmaxf(error, gemm::element_error(trial, row, column));
    }
    error = ak::block_max(error);
    if (threadIdx.x == 0) trial.report(gemm::family_of(trial, row), error, (row + 0.5f) / m);
  }
}
