#pragma once

#include "common.cuh"

__device__ inline void compare_with_reference(const ak::Trial& trial) {
  const ak::Problem& problem = trial.problem;
  const long long rows = 1LL * problem.batch * problem.q_len * ak::kQHeads;
  Worst worst;
  for (long long row = ak::grid_thread(); row < rows; row += ak::grid_threads()) {
    const int head = row % ak::kQHeads;
    const int token = row / ak::kQHeads % problem.q_len;
    const int batch = row / ak::kQHeads / problem.q_len;
    const __nv_bfloat16* q = trial.q + problem.q_strides.offset(batch, token, head);

    float sums[ak::kHeadDim] = {};
    float total = 0;
    float top = -INFINITY;
    for (int key = 0; key <= token + problem.kv_len - problem.q_len; ++key) {
      const __nv_bfloat16* k = trial.k + problem.k_strides.offset(batch, key, head / ak::kGroup);
      const __nv_bfloat16* v = trial.v + problem.v_strides.offset(batch, key, head / ak::kGroup);
      float logit = 0;
      for (int first = 0; first < ak::kHeadDim; first += 8) {
        const Eight queries = load_eight(q + first);
        const Eight keys = load_eight(k + first);
        for (int c = 0; c < 8; ++c) logit += float(queries.at[c]) * float(keys.at[c]);
      }
      logit /= sqrtf(ak::kHeadDim);
      const float decay = expf(fminf(top - logit, 0));
      top = fmaxf(top, logit);
      const float weight = expf(logit - top);
      total = total * decay + weight;
      for (int first = 0; first < ak::kHeadDim; first += 8) {
        const Eight values = load_eight(v + first);
        for (int c = 0; c < 8; ++c) {
          sums[first + c] = sums[first + c] * decay + weight * float(values.at[c]);
        }
      }
    }

    const __nv_bfloat16* out = trial.out + kMargin + problem.out_strides.offset(batch, token, head);
    float errors = 0;
    float squares = 0;
    for (int c = 0; c < ak::kHeadDim; ++c) {
      const float expected = sums[c] / total;
      const float error = float(out[c]) - expected;
      errors += error * error;
      squares += expected * expected;
    }
    worst.add(sqrtf(errors), sqrtf(squares));
  }
  worst.report(trial);
}
