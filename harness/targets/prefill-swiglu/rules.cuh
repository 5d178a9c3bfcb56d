#pragma once

// For targets that work on each token by itself.

#include <autokernel/target.cuh>

// In a hard round the tokens take the families in turn.
__device__ inline ak::Family family_of(const ak::Trial& trial, long long token) {
  if (trial.round == ak::kPlainRound) return ak::Family::normal;
  return static_cast<ak::Family>((trial.round * trial.problem.tokens + token) % ak::kFamilies);
}

// A block takes a token, and reports the worst of `error_at(token, i)` for each i under `count`.
template <typename ErrorAt>
__device__ void report_tokens(const ak::Trial& trial, int count, ErrorAt error_at) {
  for (long long token = blockIdx.x; token < trial.problem.tokens; token += gridDim.x) {
    float error = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) error = fmaxf(error, error_at(token, i));
    error = ak::block_max(error);
    if (threadIdx.x != 0) continue;
    trial.report(family_of(trial, token), error, (token + 0.5f) / trial.problem.tokens);
  }
}

// fp16 rounds 8 times finer than bf16, but has fewer digits under 2^-14.
__device__ inline float error_of(ak::Element found, float expected, float size) {
  return (ak::kFp16 ? 4 : 1) * ak::error_of(found, expected, fmaxf(size, 0x1p-14f));
}
