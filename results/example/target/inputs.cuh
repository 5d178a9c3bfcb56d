#pragma once

// The input families. All rows share x, so each family has a round to itself.

#include <autokernel/target.cuh>

namespace q4k {

// Streams of one trial's seed.
enum Stream { kWeights, kVector, kSpecialColumns, kRows, kExtremes };

__device__ inline uint64_t draw(const ak::Trial& trial, Stream stream, uint64_t index) {
  return ak::random_bits(ak::random_bits(trial.seed, stream), index);
}

__device__ inline ak::Family family_of(const ak::Trial& trial) {
  return trial.round == ak::kPlainRound ? ak::Family::normal : static_cast<ak::Family>(trial.round);
}

// d in the low half and dmin in the high half, as fp16.
__device__ inline uint32_t block_scales(ak::Family family, uint32_t random, unsigned row) {
  constexpr uint32_t kFractions = 0x03FF03FF;
  constexpr uint32_t kSigns = 0x80008000;
  const auto exponents = [](uint32_t d, uint32_t dmin) { return d << 10 | dmin << 26; };
  if (family == ak::Family::subnormal_scales) return random & (0x03FF >> row % 10) * 0x10001;
  if (family == ak::Family::any_scales) {
    // Every other row is negative throughout. Exponent 31 would be infinite.
    const uint32_t signs = row % 2 == 0 ? kSigns : random & kSigns;
    return signs | (random & kFractions) | exponents(random % 31, random / 31 % 31);
  }
  // d is near 2e-4 and dmin 8 times that, which centres the weights as in a trained model.
  return (random & kFractions) | exponents(2, 5);
}

// The 8 bytes at `word` of a block, with one of its parts at an extreme.
__device__ inline uint64_t at_an_extreme(uint64_t bits, unsigned word, uint64_t choice) {
  const uint64_t parts[] = {word == 0 ? 0xFFFFULL : 0,      // d
                            word == 0 ? 0xFFFF0000ULL : 0,  // dmin
                            word == 0   ? ~0ULL << 32
                            : word == 1 ? ~0ULL
                                        : 0,       // scales
                            word > 1 ? ~0ULL : 0,  // quants
                            ~0ULL};
  const unsigned kind = choice % 7;
  return kind < 5 ? bits & ~parts[kind] : bits | parts[kind - 3];
}

__device__ inline float vector_value(const ak::Trial& trial, int column) {
  constexpr int kColumnsPerOutlier = 256;
  const float normal = ak::random_normals(ak::random_bits(trial.seed, kVector), column).x;
  switch (family_of(trial)) {
    case ak::Family::large:
      return normal * 1e6f;
    case ak::Family::tiny:
      return normal * 1e-9f;
    case ak::Family::outliers:
      return draw(trial, kSpecialColumns, column) % kColumnsPerOutlier == 0 ? normal * 1e4f
                                                                            : normal;
    case ak::Family::positive:
      return fabsf(normal);
    case ak::Family::one_hot:
      return draw(trial, kSpecialColumns, 0) % trial.problem.columns == column ? normal : 0;
    default:
      return normal;
  }
}

}  // namespace q4k

// Any bytes are a valid block, once d and dmin are finite.
__device__ void fill_inputs(const ak::Trial& trial) {
  constexpr unsigned kBlockWords = sizeof(ak::Block) / 8;
  const auto [rows, columns] = trial.problem;
  const unsigned words = rows * (columns / ak::kBlockWeights) * kBlockWords;
  for (unsigned i = ak::grid_thread(); i < words; i += ak::grid_threads()) {
    uint64_t bits = q4k::draw(trial, q4k::kWeights, i);
    if (i % kBlockWords == 0) {
      bits = bits << 32 |
             q4k::block_scales(q4k::family_of(trial), bits >> 32,
                               i / kBlockWords / (columns / ak::kBlockWeights) + trial.seed);
    }
    if (q4k::family_of(trial) == ak::Family::extreme_blocks) {
      bits = q4k::at_an_extreme(bits, i % kBlockWords,
                                q4k::draw(trial, q4k::kExtremes, i / kBlockWords));
    }
    reinterpret_cast<uint64_t*>(trial.weights)[i] = bits;
  }
  for (int column = ak::grid_thread(); column < columns; column += ak::grid_threads()) {
    trial.x[column] = q4k::vector_value(trial, column);
  }
}
