#pragma once

// The input families. All rows share x, so each family has a round to itself.

#include <autokernel/target.cuh>

namespace ggml {

// Streams of one trial's seed.
enum Stream { kWeights, kGate, kVectors, kBiases, kSpecialColumns, kRows };

__device__ inline uint64_t seed_of(const ak::Trial& trial, Stream stream) {
  return ak::random_bits(trial.seed, stream);
}

__device__ inline ak::Family family_of(const ak::Trial& trial) {
  return trial.round == ak::kPlainRound ? ak::Family::normal : static_cast<ak::Family>(trial.round);
}

constexpr bool kHasMinimums = ak::kType == ak::kQ4_K || ak::kType == ak::kQ5_K;

// Two bytes of a block, from random ones. Any are valid, once d and dmin are finite.
__device__ inline uint16_t block_bytes(ak::Family family, int offset, uint16_t random) {
  const bool is_d = offset == (ak::kType == ak::kQ6_K ? sizeof(ak::Block) - 2 : 0);
  const bool is_dmin = kHasMinimums && offset == 2;
  if (!is_d && !is_dmin) return random;
  const int fraction = random & 0x3FF;
  if (family == ak::Family::subnormal_scales) return fraction;
  // Exponent 31 would be infinite.
  if (family == ak::Family::any_scales) return (random & 0x83FF) | random % 31 << 10;
  // These centre the weights and keep them well under 1, as in a trained model.
  constexpr int kExponent = ak::kType == ak::kQ4_0 ? 7 : ak::kType < ak::kQ5_K ? 2 : 1;
  return fraction | (is_dmin ? 5 : kExponent) << 10;
}

__device__ inline void fill_matrix(const ak::Trial& trial, Stream stream, unsigned char* matrix) {
  const long long pairs =
      trial.size.rows * (trial.size.columns / ak::kSpanWeights) * ak::kSpanBytes / 2;
  for (long long first = 4 * ak::grid_thread(); first < pairs; first += 4 * ak::grid_threads()) {
    const uint64_t bits = ak::random_bits(seed_of(trial, stream), first);
    const unsigned offset = 2 * first % sizeof(ak::Block);
    for (int i = 0; i < 4 && first + i < pairs; ++i) {
      reinterpret_cast<uint16_t*>(matrix)[first + i] =
          block_bytes(family_of(trial), (offset + 2 * i) % sizeof(ak::Block), bits >> 16 * i);
    }
  }
}

// Of x, and of the biases so that they neither hide the product nor vanish in it.
__device__ inline float magnitude(ak::Family family) {
  return family == ak::Family::large ? 1e6f : family == ak::Family::tiny ? 1e-9f : 1;
}

__device__ inline float x_value(const ak::Trial& trial, int index) {
  constexpr int kColumnsPerOutlier = 256;
  const int columns = trial.problem.columns;
  const float normal = ak::random_normals(seed_of(trial, kVectors), index).x;
  const auto draw = [&](int at) { return ak::random_bits(seed_of(trial, kSpecialColumns), at); };
  switch (family_of(trial)) {
    case ak::Family::outliers:
      return draw(index) % kColumnsPerOutlier == 0 ? normal * 1e4f : normal;
    case ak::Family::positive:
      return fabsf(normal);
    case ak::Family::one_hot:
      return draw(index / columns) % columns == index % columns ? normal * 64 : 0;
    default:
      return normal * magnitude(family_of(trial));
  }
}

}  // namespace ggml

__device__ void fill_inputs(const ak::Trial& trial) {
  const ak::Problem& problem = trial.problem;
  ggml::fill_matrix(trial, ggml::kWeights, trial.weights);
  ggml::fill_matrix(trial, ggml::kGate, trial.gate);
  for (int i = ak::grid_thread(); i < problem.vectors * problem.columns; i += ak::grid_threads()) {
    trial.x[i] = ggml::x_value(trial, i);
  }
  const float scale = ggml::magnitude(ggml::family_of(trial));
  for (int i = ak::grid_thread(); i < problem.vectors * problem.rows; i += ak::grid_threads()) {
    const float2 normals = ak::random_normals(ggml::seed_of(trial, ggml::kBiases), i);
    trial.bias[i] = normals.x * scale;
    trial.gate_bias[i] = normals.y * scale;
  }
}
