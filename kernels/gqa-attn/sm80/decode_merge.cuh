#pragma once

// Attention over some of the keys, and how such parts add up.

#include "common.cuh"

namespace decode {

constexpr int kRows = 16;
constexpr int kShares = ak::kHeadDim / 4;

struct Partial {
  float4 o[kShares];   // P V, not yet divided by the sum of P.
  float4 max_and_sum;  // x is the logit whose P is 1, and y the sum of P.
  float4 padding;      // Puts neighbouring rows into other banks.
};

// One lane's four channels of a Partial.
struct Share {
  __device__ void write(__nv_bfloat16* row) const {
    const float scale = __fdividef(1, sum);
    reinterpret_cast<uint2*>(row)[threadIdx.x % 32] = {ptx::cvt_bf16x2(o.x * scale, o.y * scale),
                                                       ptx::cvt_bf16x2(o.z * scale, o.w * scale)};
  }

  float4 o = {};
  float max = kNoLogit;
  float sum = 0;
};

// Past `count` the last part is read again with a scale of 0, so that no load waits for a branch.
template <int kMost, typename PartAt>
__device__ Share merge(int count, PartAt part_at) {
  Share merged;
#pragma unroll
  for (int i = 0; i < kMost; ++i) {
    merged.max = fmaxf(merged.max, part_at(min(i, count - 1))->max_and_sum.x);
  }
#pragma unroll
  for (int i = 0; i < kMost; ++i) {
    const Partial& part = *part_at(min(i, count - 1));
    const float scale = i < count ? ptx::ex2(part.max_and_sum.x - merged.max) : 0;
    const float4 o = part.o[threadIdx.x % 32];
    merged.sum += scale * part.max_and_sum.y;
    merged.o = {merged.o.x + scale * o.x, merged.o.y + scale * o.y, merged.o.z + scale * o.z,
                merged.o.w + scale * o.w};
  }
  return merged;
}

}  // namespace decode
