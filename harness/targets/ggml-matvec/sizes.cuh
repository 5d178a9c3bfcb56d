#pragma once

#include <autokernel/target.cuh>

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  const auto [rows, columns, vectors, activation, biases] = size;
  problem = {static_cast<int>(rows), static_cast<int>(columns), static_cast<int>(vectors),
             static_cast<ak::Activation>(activation), static_cast<int>(biases)};
  const long long matrix_bytes = rows * (columns / ak::kSpanWeights) * ak::kSpanBytes;
  const long long x_bytes = 4 * vectors * columns;
  const long long y_bytes = 4 * vectors * rows;
  const long long bytes[] = {matrix_bytes, matrix_bytes, x_bytes, y_bytes, y_bytes, y_bytes};
  for (int i = 0; i < 6; ++i) description.tensors[i].bytes = bytes[i];
  const long long matrices = activation == 0 ? 1 : 2;
  description.operations = 2.0 * matrices * rows * columns * vectors;
  description.bytes = matrices * matrix_bytes + x_bytes + (1 + min(biases, matrices)) * y_bytes;
  description.hard_rounds = ak::kFamilies;
}

__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  const auto odd_spans = [&](int low, int high) {
    return (random.between(low, high) | 1) * ak::kSpanWeights;
  };
  const long long rows = (small ? random.between(2, 7) : random.between(1000, 9000)) | 1;
  const long long columns = small ? odd_spans(1, 3) : odd_spans(9, 55);
  switch (kind) {
    case ak::HiddenSize::smallest:
      return {1, ak::kSpanWeights};
    case ak::HiddenSize::short_rows:
      return {small ? random.between(70, 130) : random.between(66000, 270000),
              random.between(1, small ? 1 : 4) * ak::kSpanWeights};
    case ak::HiddenSize::long_rows:
      return {random.between(1, small ? 1 : 2000), small ? odd_spans(17, 19) : odd_spans(65, 255)};
    case ak::HiddenSize::few_vectors:
      return {rows, columns, random.between(2, 4), 0, 1};
    case ak::HiddenSize::many_vectors:
      return {rows, columns, random.between(5, 8), random.between(0, 2), random.between(0, 2)};
    case ak::HiddenSize::silu:
      return {rows, columns, 1, 1, 1};
    default:
      return {rows, columns, 1, 2, 2};
  }
}
