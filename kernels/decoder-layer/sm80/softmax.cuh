#pragma once

// Attention's arithmetic: the query heads of a group against 16 keys at a time, and how such parts
// add up.

#include "weight_stream.cuh"

namespace attention {

using ak::Element;

constexpr int kStepKeys = 16;
using KeyRows = StepRows<kStepKeys, ak::kHeadDim>;
using QueryRows = StepRows<ak::kGroup, ak::kHeadDim>;

// log2(e) / sqrt(kHeadDim), since logits are in base 2.
constexpr float kLogitScale = ak::kHeadDim == 128 ? 0.12751743082f : 0.18033688011f;
// Finite, so that the difference of two is never NaN.
constexpr float kNoLogit = -3e38f;
// The largest weight is 2 to this power, which keeps small ones out of fp16's subnormals.
constexpr float kHeadroom = ak::kFp16 ? 14 : 0;

// One query head's attention over some of the keys.
struct alignas(16) Part {
  float sums[ak::kHeadDim];  // Of weights times values.
  float base;                // The logit whose weight is 1.
  float total;               // Of the weights.
};

// Four channels of a Part.
struct Quarter {
  float4 sums = {};
  float base = kNoLogit;
  float total = 0;
};

// Past `count` the last part is read again with a weight of 0, so that no load waits for a branch.
template <int kMost, typename PartAt>
__device__ Quarter merge(int count, int channel, PartAt part_at) {
  Quarter all;
#pragma unroll
  for (int i = 0; i < kMost; ++i) all.base = fmaxf(all.base, part_at(min(i, count - 1)).base);
#pragma unroll
  for (int i = 0; i < kMost; ++i) {
    const Part& part = part_at(min(i, count - 1));
    const float weight = i < count ? ptx::ex2(part.base - all.base) : 0;
    const auto sums = reinterpret_cast<const float4&>(part.sums[channel]);
    all.total += weight * part.total;
    all.sums = {all.sums.x + weight * sums.x, all.sums.y + weight * sums.y,
                all.sums.z + weight * sums.z, all.sums.w + weight * sums.w};
  }
  return all;
}

// A warp's running softmax. The MMAs have 16 rows, and those past the group repeat its last head.
class Softmax {
 public:
  __device__ explicit Softmax(const QueryRows& queries) {
    const int row = min(lane_ % 16, ak::kGroup - 1);
#pragma unroll
    for (int i = 0; i < kDepth; ++i)
      ptx::ldmatrix_x4(queries_[i], queries.address(row, 2 * i + lane_ / 16));
  }

  // Only the first `count` keys are real.
  __device__ void add(const KeyRows& keys, const KeyRows& values, int count) {
    float logits[8] = {};
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      uint32_t k[4];
      ptx::ldmatrix_x4(k, keys.address(lane_ % 8 + lane_ / 16 * 8, 2 * i + lane_ / 8 % 2));
      ptx::mma<Element>(logits, queries_[i], k[0], k[1]);
      ptx::mma<Element>(logits + 4, queries_[i], k[2], k[3]);
    }
    uint32_t weights[4] = {};
#pragma unroll
    for (int half = 0; half < kHalves; ++half)
      weigh(logits + 2 * half, count, half, weights + half);
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      uint32_t v[4];
      ptx::ldmatrix_x4_trans(v, values.address(lane_ % 16, 2 * i + lane_ / 16));
      ptx::mma<Element>(sums_[2 * i], weights, v[0], v[1]);
      ptx::mma<Element>(sums_[2 * i + 1], weights, v[2], v[3]);
    }
  }

  __device__ void store(Part (&parts)[ak::kGroup]) const {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const float total = ptx::quad_sum(totals_[half]);
      if (lane_ / 4 + 8 * half >= ak::kGroup) continue;
      Part& part = parts[lane_ / 4 + 8 * half];
#pragma unroll
      for (int i = 0; i < 2 * kDepth; ++i) {
        reinterpret_cast<float2&>(part.sums[8 * i + lane_ % 4 * 2]) = {sums_[i][2 * half],
                                                                       sums_[i][2 * half + 1]};
      }
      if (lane_ % 4 != 0) continue;
      part.base = bases_[half];
      part.total = total;
    }
  }

 private:
  static constexpr int kDepth = ak::kHeadDim / 16;
  static constexpr int kHalves = ak::ceil_div(ak::kGroup, 8);

  // Of one row, the lane has logits 0, 1, 4 and 5, which become weights 0 and 2.
  __device__ void weigh(const float* logits, int count, int half, uint32_t* weights) {
    float own[4];
    float largest = -INFINITY;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool is_real = i / 2 * 8 + lane_ % 4 * 2 + i % 2 < count;
      own[i] = is_real ? logits[i / 2 * 4 + i % 2] * kLogitScale : -INFINITY;
      largest = fmaxf(largest, own[i]);
    }
    const float base = fmaxf(bases_[half], ptx::quad_max(largest) - kHeadroom);
    const float fade = ptx::ex2(bases_[half] - base);
    bases_[half] = base;
#pragma unroll
    for (float& value : own) value = ptx::ex2(value - base);
    totals_[half] = totals_[half] * fade + (own[0] + own[1]) + (own[2] + own[3]);
    weights[0] = ptx::pack<Element>(own[0], own[1]);
    weights[2] = ptx::pack<Element>(own[2], own[3]);
#pragma unroll
    for (auto& tile : sums_) {
      tile[2 * half] *= fade;
      tile[2 * half + 1] *= fade;
    }
  }

  const int lane_ = threadIdx.x % 32;
  uint32_t queries_[kDepth][4];
  float sums_[2 * kDepth][4] = {};
  float bases_[2] = {kNoLogit, kNoLogit};
  float totals_[2] = {};
};

}  // namespace attention
