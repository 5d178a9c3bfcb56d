// A warp takes a token. The softmax over all experts cancels out of the weights, so the choice is
// made on the logits, and only the chosen are exponentiated.
#include <autokernel/kernel.cuh>

constexpr int kWarps = 4;  // knob: 1 2 4 8
constexpr int kExperts = 256;
constexpr int kChosen = 8;
constexpr int kPerLane = kExperts / 32;

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"route">({.grid = ak::ceil_div(problem.tokens, kWarps), .block = kWarps * 32});
}

// Orders like the logit, and no two experts have the same.
__device__ unsigned key_of(__nv_bfloat16 logit, int expert) {
  const unsigned bits = __float_as_uint(__bfloat162float(logit));
  return ((bits >> 31 != 0 ? ~bits : bits | 1U << 31) & 0xFFFF0000) | expert;
}

extern "C" __global__ void __launch_bounds__(kWarps * 32)
    route(const __grid_constant__ ak::Call call) {
  const int token = blockIdx.x * kWarps + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (token >= call.tokens) return;
  const __nv_bfloat16* logits = call.logits + token * kExperts;
  unsigned keys[kPerLane];
  for (int i = 0; i < kPerLane; ++i) keys[i] = key_of(logits[i * 32 + lane], i * 32 + lane);

  int own_expert = 0;
  for (int place = 0; place < kChosen; ++place) {
    unsigned best = 0;
    for (const unsigned key : keys) best = max(best, key);
    for (int lanes = 16; lanes > 0; lanes /= 2) best = max(best, __shfl_xor_sync(~0U, best, lanes));
    for (unsigned& key : keys) key = key == best ? 0 : key;
    if (lane % kChosen == place) own_expert = best & 0xFFFF;
  }

  const float logit = __bfloat162float(logits[own_expert]);
  const float weight = __expf(logit - __shfl_sync(~0U, logit, 0));
  float total = weight;
  for (int lanes = kChosen / 2; lanes > 0; lanes /= 2) total += __shfl_xor_sync(~0U, total, lanes);
  if (lane >= kChosen) return;
  call.out0[token * kChosen + lane] = weight / total;
  call.out1[token * kChosen + lane] = own_expert;
}
