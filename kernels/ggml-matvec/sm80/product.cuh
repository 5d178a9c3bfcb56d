#pragma once

// A warp's product of one span in each of 16 rows with that span of the vectors. No row affects
// another, so those past the end of the matrix may hold anything.

#include "vectors.cuh"

// A lane has a row in each of a tile's kHalves halves; a lower half that is empty costs nothing. It
// gets both rows' results, the upper one first, for vectors 2 * quarter() and the next.
template <int kHalves, typename Row, int kVectors>
__device__ float4 multiply(const Row (&rows)[2], const Operands<kVectors>& x) {
  constexpr int kSetGroups = Operands<kVectors>::kSetGroups;
  const auto quants = [&](int run) {
    return uint2{rows[0].quants(run), kHalves == 2 ? rows[1].quants(run) : 0};
  };
  float scaled[4] = {};  // For each row, its two columns.
  float taken[4] = {};
#pragma unroll
  for (int set = 0; set < kVectors; ++set) {
    int4 first = {};
    int4 second = {};
#pragma unroll
    for (int group = set * kSetGroups; group < (set + 1) * kSetGroups; ++group) {
      const uint2 early = quants(2 * group);
      const uint2 late = quants(2 * group + 1);
      if constexpr (Row::kScalesRuns) {
        ptx::mma_m16n8k16_s8(first, early, x.quants[group].x);
        ptx::mma_m16n8k16_s8(second, late, x.quants[group].y);
      } else if constexpr (Row::kMinimums) {
        ptx::mma_m16n8k32_u8(first, {early.x, early.y, late.x, late.y}, x.quants[group]);
      } else {
        ptx::mma_m16n8k32_s8(first, {early.x, early.y, late.x, late.y}, x.quants[group]);
      }
    }
    const auto add = [&](int column, int row, int2 products, float unit, float x_sum) {
      const unsigned group = group_of(set, 2 * quarter(), kBitsOf<kVectors>) | column / kVectors;
      scaled[2 * row + column] += rows[row].scaled(group, products) * unit;
      if constexpr (Operands<kVectors>::kAddsMinimums) {
        taken[2 * row + column] += rows[row].minimum(group) * x_sum;
      }
    };
    add(0, 0, {first.x, second.x}, x.units[set].x, x.sums[set].x);
    add(1, 0, {first.y, second.y}, x.units[set].y, x.sums[set].y);
    if (kHalves == 1) continue;
    add(0, 1, {first.z, second.z}, x.units[set].x, x.sums[set].x);
    add(1, 1, {first.w, second.w}, x.units[set].y, x.sums[set].y);
  }

  if constexpr (Operands<kVectors>::kMultipliesMinimums) {
    const auto minimums = [](const Row& row) {
      return ptx::cvt_bf16x2(row.minimum(2 * quarter()), row.minimum(2 * quarter() + 1));
    };
    const uint32_t upper = minimums(rows[0]);
    const uint32_t lower = kHalves == 2 ? minimums(rows[1]) : 0;
    ptx::mma_m16n8k16(taken, {upper, lower, upper, lower}, x.pair_sums.x, x.pair_sums.y);
  }

  // Adds up the columns that belong to one vector.
  const auto total = [&](int column, int row) {
    if (row >= kHalves || column >= kVectors) return 0.0f;
    float sum = kVectors == 1 ? rows[row].total(scaled[2 * row] + scaled[2 * row + 1],
                                                taken[2 * row] + taken[2 * row + 1])
                              : rows[row].total(scaled[2 * row + column], taken[2 * row + column]);
    if (kVectors <= 2) sum += __shfl_xor_sync(~0U, sum, 1);
    if (kVectors <= 4) sum += __shfl_xor_sync(~0U, sum, 2);
    return sum;
  };
  return {total(0, 0), total(0, 1), total(1, 0), total(1, 1)};
}
