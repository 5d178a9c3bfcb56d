#pragma once

// P from a maximum that may lag behind the true one, which the final division cancels exactly. So
// most blocks need no maximum and no rescaling: their P is computed on trust, and again from a new
// maximum only if it comes out too large.

#include <autokernel/ptx/sm80.cuh>

// Leaves fp32 room for 2^20 keys with values up to 2^80. fp16 itself ends before 2^16.
template <typename Element>
constexpr float kLargestP = ptx::kIsBf16<Element> ? 0x1p20f : 0x1p15f;

// For the two rows that a thread has a share in. Packed in pairs, an accumulator is already the A
// operand of the next MMA. `before_second_half` runs before p[kSteps / 2] is written. Returns
// whether the whole warp's P is small enough to use.
template <typename Element = __nv_bfloat16, int kCount, int kSteps, typename Action>
__device__ bool compute_trusted_p(const float (&scores)[kCount], float scale, const float (&max)[2],
                                  uint32_t (&p)[kSteps][4], float (&sums)[2],
                                  Action before_second_half) {
  // Each pair takes three steps. Left alone, ptxas uses an exponential 18 cycles after it
  // starts, which stalls while the tensor cores keep the register file busy.
  constexpr int kPairs = kCount / 2;
  constexpr int kLead = 3;
  float2 pairs[kPairs];
#pragma unroll
  for (int i = -1; i < kPairs + kLead; ++i) {
    if (const int next = i + 1; next < kPairs) {
      pairs[next] = {fmaf(scores[2 * next], scale, -max[next % 2]),
                     fmaf(scores[2 * next + 1], scale, -max[next % 2])};
    }
    if (i >= 0 && i < kPairs) pairs[i] = {ptx::ex2<true>(pairs[i].x), ptx::ex2<true>(pairs[i].y)};
    if (const int done = i - kLead; done >= 0) {
      if (done == 2 * kSteps) before_second_half();
      ptx::pin(pairs[done].x);
      ptx::pin(pairs[done].y);
      const float sum = pairs[done].x + pairs[done].y;
      sums[done % 2] = done < 2 ? sum : sums[done % 2] + sum;
      p[done / 4][done % 4] = ptx::pack<Element>(pairs[done].x, pairs[done].y);
      ptx::pin(sums[done % 2]);
      ptx::pin(p[done / 4][done % 4]);
    }
    if (i >= kLead - 1 && i < kPairs) ptx::pmevent();
  }
  return !__any_sync(~0U, sums[0] + sums[1] > kLargestP<Element>);
}
