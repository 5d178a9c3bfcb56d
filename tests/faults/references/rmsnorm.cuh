#pragma once

#include "common.cuh"

__device__ inline void compare_with_reference(const ak::Trial& trial) {
  const auto [rows, width] = trial.problem;
  Worst worst;
  for (long long row = ak::grid_thread(); row < rows; row += ak::grid_threads()) {
    const long long first = row * width;
    double squares = 0;
    for (long long i = first; i < first + width; ++i) {
      const double sum = float(trial.x[i]) + float(trial.residual[i]);
      squares += sum * sum;
    }
    const float rms = sqrt(squares / width + ak::kEpsilon);
    for (long long i = first; i < first + width; ++i) {
      const float sum = float(trial.x[i]) + float(trial.residual[i]);
      const float out = sum / rms * float(trial.weight[i - first]);
      worst.add(float(trial.sum[kMargin + i]) - sum, sum);
      worst.add(float(trial.out[kMargin + i]) - out, out);
    }
  }
  worst.report(trial);
}
