#pragma once

// The reference and the accuracy rule. Beside the exact product, it works out how far llama.cpp's
// rounding of x to 8 bits moves that very product, and excuses as much:
//
//   error = max(0, |y - exact| - excused) / size.
//
// The size is that of the product, or of its terms before they cancel if that is more. llama.cpp
// keeps each group's unit in fp16, so the rounding counts both with 11 bits of unit and with all.

#include <autokernel/target.cuh>

#include "inputs.cuh"

namespace ggml {

// A team works on one element of y. It is a warp, or the one thread that the CPU has.
__device__ inline int team_threads() {
  return min(blockDim.x, 32U);
}

template <typename T, typename Combine>
__device__ T team_reduce(T value, Combine combine) {
  for (int lanes = team_threads() / 2; lanes > 0; lanes /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, lanes));
  }
  return value;
}

__device__ inline double team_sum(double value) {
  return team_reduce(value, [](double a, double b) { return a + b; });
}

struct Expected {
  double exact;
  double excused;
  double size;
};

__device__ inline Expected product(const unsigned char* row, const float* x, int columns,
                                   float bias) {
  constexpr float kLeastTop = 1e-30f;
  constexpr float kNearlyHalf = 0.4999f;
  constexpr int kTypicalQuant = ak::kType == ak::kQ8_0 ? 64 : ak::kType >= ak::kQ5_K ? 16 : 8;
  const auto* blocks = reinterpret_cast<const ak::Block*>(row);
  double sum = 0, moved = 0, moved_with_short_unit = 0, ties = 0, squares = 0;
  for (int group = 0; group < columns; group += ak::kGroupValues) {
    const int first = group + threadIdx.x % 32;
    const int end = group + ak::kGroupValues;
    float top = kLeastTop;
    for (int i = first; i < end; i += team_threads()) top = fmaxf(top, fabsf(x[i]));
    const float unit = team_reduce(top, [](float a, float b) { return fmaxf(a, b); }) / 127;
    const double short_unit = __uint_as_float((__float_as_uint(unit) + 0x1000) & ~0x1FFF);
    for (int i = first; i < end; i += team_threads()) {
      const ak::Weight weight = blocks[i / ak::Block::kWeights].weight(i % ak::Block::kWeights);
      const double value = weight.value();
      const float units = x[i] / unit;
      const float rounding = roundf(units) - units;
      sum += value * x[i];
      moved += value * (rounding * unit);
      moved_with_short_unit += value * (roundf(units) * short_unit - x[i]);
      // Halfway between two integers, the last bit of a division decides.
      if (fabsf(rounding) > kNearlyHalf) ties += fabs(value) * unit;
      const double term =
          double{fmaxf(fabsf(weight.step) * kTypicalQuant, fabsf(weight.offset))} * x[i];
      squares += term * term;
    }
  }
  sum = team_sum(sum);
  moved = fmax(fabs(team_sum(moved)), fabs(team_sum(moved_with_short_unit)));
  return {sum + bias, moved + team_sum(ties),
          fmax(fabs(sum) + fabsf(bias), sqrt(team_sum(squares)))};
}

__device__ inline Expected gated(const Expected& up, const Expected& gate, ak::Activation kind) {
  constexpr double kSteepestSlope = 1.13;  // Of either activation.
  const float g = gate.exact;
  const double activated = kind == ak::Activation::silu
                               ? g / (1 + expf(-g))
                               : g / 2 * (1 + tanhf(0.79788456f * (g + 0.044715f * g * g * g)));
  return {
      up.exact * activated,
      up.excused * fabs(activated) + (fabs(up.exact) + up.excused) * kSteepestSlope * gate.excused,
      up.size * gate.size};
}

__device__ inline float error_at(const ak::Trial& trial, int vector, int row) {
  const ak::Problem& problem = trial.problem;
  const int at = vector * problem.rows + row;
  const long long start = 1LL * row * (problem.columns / ak::kSpanWeights) * ak::kSpanBytes;
  const auto product_of = [&](const unsigned char* matrix, float bias) {
    return product(matrix + start, trial.x + vector * problem.columns, problem.columns, bias);
  };
  Expected expected = product_of(trial.weights, problem.biases > 0 ? trial.bias[at] : 0);
  if (problem.activation != ak::Activation::none) {
    const Expected gate = product_of(trial.gate, problem.biases > 1 ? trial.gate_bias[at] : 0);
    expected = gated(expected, gate, problem.activation);
  }
  const double excess = fabs(trial.y[at] - expected.exact) - expected.excused;
  return excess < 0 ? 0 : excess / fmax(expected.size, 1e-30);
}

}  // namespace ggml

// Every element, or for a spot check a secret one from each stretch.
__device__ void compare_outputs(const ak::Trial& trial) {
  const int rows = trial.problem.rows;
  const int elements = trial.problem.vectors * rows;
  const int stretch = trial.thorough ? 1 : ak::ceil_div(elements, 256);
  const long long step = ak::grid_threads() / ggml::team_threads() * stretch;
  for (long long first = ak::grid_thread() / 32 * stretch; first < elements; first += step) {
    const uint64_t secret = ak::random_bits(ggml::seed_of(trial, ggml::kRows), first);
    const int at = first + secret % min(stretch, elements - static_cast<int>(first));
    const float error = ggml::error_at(trial, at / rows, at % rows);
    if (threadIdx.x % 32 == 0) trial.report(ggml::family_of(trial), error, (at + 0.5f) / elements);
  }
}
