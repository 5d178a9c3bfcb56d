#pragma once

// The online softmax of the two rows that a thread has a share in.

#include "common.cuh"
#include "trusted_p.cuh"

namespace prefill {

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

  template <int kCount, int kSteps, typename Action>
  __device__ bool compute_p(const float (&scores)[kCount], uint32_t (&p)[kSteps][4],
                            Action before_second_half) {
    return compute_trusted_p(scores, kLogitScale, max_, p, block_sum_, before_second_half);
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
