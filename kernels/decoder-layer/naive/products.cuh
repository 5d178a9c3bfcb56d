#pragma once

// A thread's product of one row with one row of a matrix.

#include <autokernel/kernel.cuh>

using ak::Element;

constexpr int kThreads = 64;  // knob: 32 64 128

// A thread for each column of each row.
__host__ __device__ inline ak::LaunchConfig over_columns(int columns, int batch) {
  return {.grid = {ak::ceil_div(columns, kThreads), batch}, .block = kThreads};
}

__device__ inline int own_column() {
  return blockIdx.x * kThreads + threadIdx.x;
}

__device__ inline float dot(const Element* row, const Element* matrix, long long output,
                            int count) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += float(row[i]) * float(matrix[output * count + i]);
  return sum;
}

// As dot, after RMS normalisation of the row.
__device__ inline float normalised_dot(const Element* row, const Element* norm, float eps,
                                       const Element* matrix, long long output, int count) {
  float sum = 0;
  float squares = 0;
  for (int i = 0; i < count; ++i) {
    const float value = row[i];
    sum += value * float(norm[i]) * float(matrix[output * count + i]);
    squares += value * value;
  }
  return sum * rsqrtf(squares / count + eps);
}
