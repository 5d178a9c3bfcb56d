#pragma once

#include <autokernel/target.cuh>

static_assert(sizeof(ak::Block) == 144);

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  const auto [rows, columns] = size;
  problem = {static_cast<int>(rows), static_cast<int>(columns)};
  const long long weight_bytes = rows * (columns / ak::kBlockWeights) * sizeof(ak::Block);
  description.tensors[static_cast<int>(ak::Tensor::weights)].bytes = weight_bytes;
  description.tensors[static_cast<int>(ak::Tensor::x)].bytes = 4 * columns;
  description.tensors[static_cast<int>(ak::Tensor::y)].bytes = 4 * rows;
  description.operations = 2.0 * rows * columns;
  description.bytes = weight_bytes + 4.0 * (rows + columns);
  description.hard_rounds = ak::kFamilies;
}

__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  const auto odd_blocks = [&](int low, int high) {
    return (random.between(low, high) | 1) * ak::kBlockWeights;
  };
  switch (kind) {
    case ak::HiddenSize::smallest:
      return {1, ak::kBlockWeights};
    case ak::HiddenSize::few_rows:
      return {random.between(2, 7), odd_blocks(3, small ? 7 : 63)};
    case ak::HiddenSize::short_rows:
      return {small ? random.between(70, 130) : random.between(66000, 160000),
              random.between(1, small ? 1 : 4) * ak::kBlockWeights};
    case ak::HiddenSize::ragged:
      return {(small ? random.between(9, 21) : random.between(1000, 9000)) | 1,
              odd_blocks(9, small ? 11 : 55)};
    case ak::HiddenSize::long_rows:
      return {random.between(2, small ? 3 : 2000), odd_blocks(65, small ? 67 : 127)};
    default:
      return {random.between(1, small ? 2 : 2000), ak::kMaxColumns};
  }
}
