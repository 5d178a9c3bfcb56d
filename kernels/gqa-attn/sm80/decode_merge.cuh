#pragma once

// Attention over some of the keys, and how such parts add up.

#include "warp.cuh"

namespace decode {

constexpr int kRows = 16;
constexpr int kShares = ak::kHeadDim / 4;

struct Partial {
  float4 sum[kShares];  // P V, not yet divided by the sum of P.
  float4 scale;         // x is the logit whose P is 1, and y the sum of P.
  float4 padding;       // Puts neighbouring rows into other banks.
};

// One lane's four channels of a Partial.
struct Share {
  __device__ void write(__nv_bfloat16* row) const {
    const float scale = __fdividef(1, total);
    reinterpret_cast<uint2*>(row)[threadIdx.x % 32] = {pack_bf16(sum.x * scale, sum.y * scale),
                                                       pack_bf16(sum.z * scale, sum.w * scale)};
  }

  float4 sum = {};
  float top = kNoLogit;
  float total = 0;
};

// Past `count` the last part is read again with weight 0, so that no load waits for a branch.
template <int kMost, typename PartAt>
__device__ Share merge(int count, PartAt part_at) {
  Share merged;
#pragma unroll
  for (int i = 0; i < kMost; ++i)
    merged.top = fmaxf(merged.top, part_at(min(i, count - 1))->scale.x);
#pragma unroll
  for (int i = 0; i < kMost; ++i) {
    const Partial& part = *part_at(min(i, count - 1));
    const float weight = i < count ? fast_exp2(part.scale.x - merged.top) : 0;
    const float4 sum = part.sum[threadIdx.x % 32];
    merged.total += weight * part.scale.y;
    merged.sum = {merged.sum.x + weight * sum.x, merged.sum.y + weight * sum.y,
                  merged.sum.z + weight * sum.z, merged.sum.w + weight * sum.w};
  }
  return merged;
}

}  // namespace decode
