#pragma once

// Split-KV: one query row's attention over some of its keys, and how such partial results merge.

#include "common.cuh"

constexpr int kSlices = ak::kHeadDim / 4;

struct Partial {
  float4 o[kSlices];   // P V, not yet divided by the sum.
  float2 max_and_sum;  // The logit whose P is 1, and the sum of P.
  float2 padding[3];   // Puts neighbouring rows into other banks.
};

// A Partial in a warp's registers, four channels to a lane. At head size 64 half the lanes idle.
struct Slice {
  __device__ static int index() { return threadIdx.x % kSlices; }
  __device__ static bool is_held() { return threadIdx.x % 32 < kSlices; }

  __device__ void store(Partial& to) const {
    if (is_held()) to.o[index()] = o;
    if (threadIdx.x % 32 == 0) to.max_and_sum = {max, sum};
  }

  __device__ void store_normalised(__nv_bfloat16* row) const {
    const float scale = ptx::rcp(sum);
    const uint2 channels = {ptx::cvt_bf16x2(o.x * scale, o.y * scale),
                            ptx::cvt_bf16x2(o.z * scale, o.w * scale)};
    if (is_held()) reinterpret_cast<uint2*>(row)[index()] = channels;
  }

  float4 o = {};
  float max = kNoLogit;
  float sum = 0;
};

constexpr int kMergeWidth = 8;

// Merges up to kMergeWidth partials that lie `stride` bytes apart, with all loads in flight at
// once.
__device__ inline Slice merge(const Partial* first, int count, int stride = sizeof(Partial)) {
  float4 o[kMergeWidth];
  float2 max_and_sum[kMergeWidth];
  Slice merged;
#pragma unroll
  for (int i = 0; i < kMergeWidth; ++i) {
    const auto* part =
        reinterpret_cast<const Partial*>(reinterpret_cast<const char*>(first) + i * stride);
    o[i] = {};
    max_and_sum[i] = {kNoLogit, 0};
    if (i < count) {
      o[i] = part->o[Slice::index()];
      max_and_sum[i] = part->max_and_sum;
    }
  }
#pragma unroll
  for (int i = 0; i < kMergeWidth; ++i) merged.max = fmaxf(merged.max, max_and_sum[i].x);
#pragma unroll
  for (int i = 0; i < kMergeWidth; ++i) {
    const float scale = ptx::ex2<true>(max_and_sum[i].x - merged.max);
    merged.sum += scale * max_and_sum[i].y;
    merged.o = {merged.o.x + scale * o[i].x, merged.o.y + scale * o[i].y,
                merged.o.z + scale * o[i].z, merged.o.w + scale * o[i].w};
  }
  return merged;
}
