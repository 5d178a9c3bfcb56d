#pragma once

// The online softmax of the two rows that a thread has a share in.
//
// P is relative to a maximum that may lag behind the true one, which the final division cancels
// exactly. So most blocks need no maximum and no rescaling: their P is computed on trust, and again
// from a new maximum only if it comes out too large.

#include "common.cuh"

namespace prefill {

// Leaves fp32 room for 2^20 keys with values up to 2^80.
constexpr float kLargestP = 0x1p20f;

class Softmax {
 public:
  // `visible` is the number of this block's keys that each row sees.
  template <int kCount>
  __device__ static void mask(float (&scores)[kCount], const int (&visible)[2]) {
    const int first_column = threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (ptx::column_of(i) >= visible[ptx::half_of(i)] - first_column) scores[i] = -INFINITY;
    }
  }

  // Sets `rescale` to what everything summed so far must be multiplied by.
  template <int kCount>
  __device__ void raise_maximum(const float (&scores)[kCount], float (&rescale)[2]) {
    float highest[2] = {kNoLogit, kNoLogit};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      highest[ptx::half_of(i)] = fmaxf(highest[ptx::half_of(i)], scores[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float new_max = fmaxf(max_[half], ptx::quad_max(highest[half]) * kLogitScale);
      rescale[half] = ptx::ex2<true>(max_[half] - new_max);
      sum_[half] *= rescale[half];
      max_[half] = new_max;
    }
  }

  // Packed in pairs, an accumulator is already the A operand of the next MMA.
  // `before_second_half` runs before p[kSteps / 2] is written. Returns whether the whole
  // warp's P is small enough to use.
  template <int kCount, int kSteps, typename Action>
  __device__ bool compute_p(const float (&scores)[kCount], uint32_t (&p)[kSteps][4],
                            Action before_second_half) {
    // Each pair takes three steps. Left alone, ptxas uses an exponential 18 cycles after it
    // starts, which stalls while the tensor cores keep the register file busy.
    constexpr int kPairs = kCount / 2;
    constexpr int kLead = 3;
    float2 pairs[kPairs];
#pragma unroll
    for (int i = -1; i < kPairs + kLead; ++i) {
      if (const int next = i + 1; next < kPairs) {
        pairs[next] = {fmaf(scores[2 * next], kLogitScale, -max_[next % 2]),
                       fmaf(scores[2 * next + 1], kLogitScale, -max_[next % 2])};
      }
      if (i >= 0 && i < kPairs) pairs[i] = {ptx::ex2<true>(pairs[i].x), ptx::ex2<true>(pairs[i].y)};
      if (const int done = i - kLead; done >= 0) {
        if (done == 2 * kSteps) before_second_half();
        ptx::pin(pairs[done].x);
        ptx::pin(pairs[done].y);
        const float sum = pairs[done].x + pairs[done].y;
        block_sum_[done % 2] = done < 2 ? sum : block_sum_[done % 2] + sum;
        p[done / 4][done % 4] = ptx::cvt_bf16x2(pairs[done].x, pairs[done].y);
        ptx::pin(block_sum_[done % 2]);
        ptx::pin(p[done / 4][done % 4]);
      }
      if (i >= kLead - 1 && i < kPairs) ptx::pmevent();
    }
    return !__any_sync(~0U, block_sum_[0] + block_sum_[1] > kLargestP);
  }

  // Counts the last P in.
  __device__ void accept() {
    sum_[0] += block_sum_[0];
    sum_[1] += block_sum_[1];
  }

  __device__ float2 max_and_sum(int half) const {
    return {max_[half], ptx::quad_sum(sum_[half])};
  }

 private:
  float max_[2] = {kNoLogit, kNoLogit};
  float sum_[2] = {};  // This thread's share of the sum of P.
  float block_sum_[2];
};

}  // namespace prefill
