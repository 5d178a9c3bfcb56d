#pragma once

#include <autokernel/target.cuh>

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  const auto [m, n, k] = size;
  problem = {m, n, k};
  description.tensors[static_cast<int>(ak::Tensor::a)].bytes = 2 * m * k;
  description.tensors[static_cast<int>(ak::Tensor::b)].bytes = 2 * n * k;
  description.tensors[static_cast<int>(ak::Tensor::c)].bytes = 2 * m * n;
  description.operations = 2.0 * m * n * k;
  description.bytes = 2.0 * (m * k + n * k + m * n);
  description.hard_rounds = static_cast<int>(ak::ceil_div(ak::kFamilies, m));
}

__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  const auto draw = [&](long long small_low, long long small_high, long long low, long long high) {
    return small ? random.between(small_low, small_high) : random.between(low, high);
  };
  const auto tiles = [&] { return small ? 64 : 256 * random.between(1, 6); };
  switch (kind) {
    case ak::HiddenSize::smallest:
      return {1, 8, 8};
    case ak::HiddenSize::one_row:
      return {1, 8 * draw(9, 20, 200, 900), 8 * draw(9, 20, 200, 900)};
    case ak::HiddenSize::under_tile:
      return {tiles() - 1, tiles() - 8, tiles() - 8};
    case ak::HiddenSize::over_tile:
      return {tiles() + 1, tiles() + 8, tiles() + 8};
    case ak::HiddenSize::short_k:
      return {draw(65, 140, 3000, 5000), 8 * draw(9, 17, 400, 600), 8 * random.between(1, 3)};
    case ak::HiddenSize::long_k:
      return {draw(7, 9, 7, 200), 8 * draw(1, 2, 1, 30), 8 * draw(260, 400, 2100, 4000)};
    case ak::HiddenSize::tall:
      return {draw(257, 400, 66000, 99000), 8 * draw(1, 2, 1, 12), 8 * draw(1, 4, 9, 40)};
    case ak::HiddenSize::wide:
      return {draw(2, 6, 2, 100), 8 * draw(33, 50, 8300, 16500), 8 * draw(1, 4, 9, 40)};
    default:
      return {draw(33, 90, 2100, 5000) | 1, 8 * (draw(5, 11, 270, 600) | 1),
              8 * (draw(5, 11, 40, 250) | 1)};
  }
}
