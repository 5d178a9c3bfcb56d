#pragma once

// A warp's product of one block in each of 16 or 8 rows with that block of x. No row affects
// another, so those past the end of the matrix may hold anything.

#include "digits.cuh"

constexpr int kTileRows = 16;
constexpr int kHalfTileRows = 8;
constexpr int kBlockChunks = sizeof(ak::Block) / 16;
constexpr uint32_t kEvenGroup = 0x0F0F0F0F;
constexpr uint32_t kOddGroup = 0xF0F0F0F0;

// A lane's share of one row's block.
struct RowChunks {
  __device__ static RowChunks from_shared(const uint4* block) {
    return {block[0], {block[1 + quarter()], block[5 + quarter()]}};
  }

  __device__ static RowChunks from_global(const uint4* block) {
    return {ptx::ld_global_nc_evict_first(block),
            {ptx::ld_global_nc_evict_first(block + 1 + quarter()),
             ptx::ld_global_nc_evict_first(block + 5 + quarter())}};
  }

  uint4 head;
  uint4 quants[2];
};

// Each four lanes share two rows.
struct Fragment {
  __device__ Fragment(const uint4* first, int row_chunks)
      : upper(RowChunks::from_shared(first + threadIdx.x / 4 * row_chunks)),
        lower(RowChunks::from_shared(first + (threadIdx.x / 4 + 8) * row_chunks)) {}

  RowChunks upper;
  RowChunks lower;
};

// This lane's part of a row, from the total of its two columns in each MMA.
__device__ inline float apply_scales(uint4 head, const int (&totals)[kMmas], const BlockDigits& x) {
  // As ak::Block::scale and minimum, for two groups at once: two scales, then two minimums.
  const uint32_t selector = quarter() < 2 ? 0x5410 : 0x7632;
  const uint32_t own = __byte_perm(head.y, head.z, selector);
  const uint32_t low_bits = __byte_perm(head.w, head.w >> 4, selector) & 0x0F0F0F0F;
  const uint32_t early = own & 0x3F3F3F3F;
  const uint32_t late = low_bits | (own >> 2 & 0x30303030);

  // Read as fp16, a byte is a multiple of 2^-24, and the quickest to convert.
  const auto bytes_of = [](uint32_t word, uint32_t selector) {
    return ptx::cvt_f32_f16x2(__byte_perm(word, 0, selector));
  };
  float scaled = 0;
#pragma unroll
  for (int i = 0; i < kMmas; i += 2) {
    const float2 scales = bytes_of(i == 0 ? early : late, 0x4140);
    scaled += scales.x * (static_cast<float>(totals[i]) * x.units[i]);
    scaled += scales.y * (static_cast<float>(totals[i + 1]) * x.units[i + 1]);
  }
  const float2 minimums = bytes_of(quarter() % 2 == 0 ? early : late, 0x4342);
  const float offsets = minimums.x * x.sums.x + minimums.y * x.sums.y;
  const auto [d, dmin] = ptx::cvt_f32_f16x2(head.x);
  return d * 0x1p24f * scaled - dmin * 0x1p24f * offsets;
}

// The row whose result `multiply` gives to this lane. Lanes two apart get the same.
__device__ inline int result_row() {
  return threadIdx.x / 4 + threadIdx.x % 2 * 8;
}

__device__ inline float multiply(const Fragment& weights, const BlockDigits& x) {
  int upper_totals[kMmas];
  int lower_totals[kMmas];
#pragma unroll
  for (int i = 0; i < kMmas; ++i) {
    const uint32_t mask = i % 2 == 0 ? kEvenGroup : kOddGroup;
    const uint4 a = weights.upper.quants[i / 2];
    const uint4 b = weights.lower.quants[i / 2];
    const uint4 digits = x.operands[i];
    int4 sums = {};
    ptx::mma_m16n8k32_u8(sums, {a.x & mask, b.x & mask, a.y & mask, b.y & mask},
                         {digits.x, digits.y});
    ptx::mma_m16n8k32_u8(sums, {a.z & mask, b.z & mask, a.w & mask, b.w & mask},
                         {digits.z, digits.w});
    upper_totals[i] = sums.x + 256 * sums.y;
    lower_totals[i] = sums.z + 256 * sums.w;
  }
  const float upper = apply_scales(weights.upper.head, upper_totals, x);
  const float lower = apply_scales(weights.lower.head, lower_totals, x);
  const bool takes_upper = threadIdx.x % 2 == 0;
  const float sum =
      (takes_upper ? upper : lower) + __shfl_xor_sync(~0U, takes_upper ? lower : upper, 1);
  return sum + __shfl_xor_sync(~0U, sum, 2);
}

// Half a tile: all four lanes of a row get its result. The even groups take the upper 8 rows of the
// A operand and the odd groups the lower 8, so that one operand serves two MMAs.
__device__ inline float multiply(const RowChunks& row, const BlockDigits& x) {
  const auto operand = [](uint32_t first, uint32_t second) {
    return uint4{first & kEvenGroup, first & kOddGroup, second & kEvenGroup, second & kOddGroup};
  };
  int totals[kMmas];
#pragma unroll
  for (int i = 0; i < kMmas; ++i) {
    const uint4 quants = row.quants[i / 2];
    const uint4 digits = x.operands[i];
    int4 sums = {};
    ptx::mma_m16n8k32_u8(sums, operand(quants.x, quants.y), {digits.x, digits.y});
    ptx::mma_m16n8k32_u8(sums, operand(quants.z, quants.w), {digits.z, digits.w});
    totals[i] = i % 2 == 0 ? sums.x + 256 * sums.y : sums.z + 256 * sums.w;
  }
  float sum = apply_scales(row.head, totals, x);
  sum += __shfl_xor_sync(~0U, sum, 1);
  return sum + __shfl_xor_sync(~0U, sum, 2);
}

template <int kCount>
__device__ float sum_of(const float* values) {
  if constexpr (kCount > 4) {
    return sum_of<kCount / 2>(values) + sum_of<kCount / 2>(values + kCount / 2);
  } else {
    const float4 four = *reinterpret_cast<const float4*>(values);
    return (four.x + four.y) + (four.z + four.w);
  }
}
