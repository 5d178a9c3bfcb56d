#pragma once

#include "common.cuh"

__device__ inline void compare_with_reference(const ak::Trial& trial) {
  const auto [m, n, k] = trial.problem;
  Worst worst;
  for (long long i = ak::grid_thread(); i < m * n; i += ak::grid_threads()) {
    const __nv_bfloat16* a_row = trial.a + i / n * k;
    const __nv_bfloat16* b_row = trial.b + i % n * k;
    float sum = 0;
    float squares = 0;
    for (int first = 0; first < k; first += 8) {
      const Eight a = load_eight(a_row + first);
      const Eight b = load_eight(b_row + first);
      for (int p = 0; p < 8; ++p) {
        const float product = float(a.at[p]) * float(b.at[p]);
        sum += product;
        squares += product * product;
      }
    }
    worst.add(float(trial.c[kMargin + i]) - sum, fmaxf(fabsf(sum), sqrtf(squares)));
  }
  worst.report(trial);
}
