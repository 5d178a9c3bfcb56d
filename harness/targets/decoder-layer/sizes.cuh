#pragma once

#include "inputs.cuh"

namespace layer {

struct Extents {
  __device__ ak::Extent& operator[](ak::Tensor tensor) const {
    return description.tensors[static_cast<int>(tensor)];
  }

  __device__ void set(long long elements, auto... tensors) const {
    (((*this)[tensors].bytes = elements * sizeof(Element)), ...);
  }

  ak::Description& description;
};

}  // namespace layer

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  using enum ak::Tensor;
  const long long kv_width = size.kv_heads * ak::kHeadDim;
  const long long q_width = kv_width * ak::kGroup;
  problem = {static_cast<int>(size.batch),        static_cast<int>(size.hidden),
             static_cast<int>(size.intermediate), static_cast<int>(size.kv_heads),
             static_cast<int>(size.capacity),     static_cast<int>(q_width)};
  const layer::Extents extents{description};
  extents.set(size.batch * size.hidden, x, residual, out);
  extents.set(size.batch * ak::kHeadDim, ak::Tensor::cos, ak::Tensor::sin);
  extents.set(size.batch * q_width, queries, attended);
  extents.set(size.batch * size.intermediate, activated);
  extents.set(size.hidden, attention_norm, mlp_norm);
  extents.set(ak::kHeadDim, q_norm, k_norm);
  extents.set(q_width, q_bias);
  extents.set(kv_width, k_bias, v_bias);
  extents.set(q_width * size.hidden, q_weight, o_weight);
  extents.set(kv_width * size.hidden, k_weight, v_weight);
  extents.set(size.intermediate * size.hidden, gate_weight, up_weight, down_weight);
  extents.set(size.batch * size.capacity * kv_width, k_cache, v_cache);
  extents[k_cache].unused_bytes = extents[v_cache].unused_bytes =
      2 * size.batch * (size.capacity - 1) * kv_width;
  extents[position].bytes = 8;
  extents[first_keys].bytes = 8 * size.batch;

  double keys = 0;
  for (int row = 0; row < size.batch; ++row) keys += layer::timed_length(size, row);
  const double weights = (2.0 * (q_width + kv_width) + 3.0 * size.intermediate) * size.hidden;
  description.operations = 2 * size.batch * weights + 4 * keys * q_width;
  description.bytes = 2 * weights + 4 * keys * kv_width;
  description.hard_rounds = static_cast<int>(ak::ceil_div(layer::kInputFamilies, size.batch));
}

__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  const auto odd_eights = [&](int most) { return 16 * random.between(1, most / 16) + 8; };
  ak::Size size{.batch = random.between(2, small ? 4 : 8),
                .hidden = odd_eights(small ? 64 : 2048),
                .intermediate = odd_eights(small ? 96 : 4096),
                .kv_heads = random.between(1, small ? 1 : 5),
                .capacity = random.between(17, small ? 40 : 3000),
                .padded = 1};
  switch (kind) {
    case ak::HiddenSize::smallest:
      return {.batch = 1, .hidden = 8, .intermediate = 8, .kv_heads = 1, .capacity = 1};
    case ak::HiddenSize::many_rows:
      size.batch = random.between(9, 16);
      break;
    case ak::HiddenSize::past_a_tile:
      size.batch = random.between(17, small ? 19 : 64);
      break;
    case ak::HiddenSize::long_cache:
      size.batch = 2;
      size.capacity = small ? random.between(300, 400) : random.between(66000, 131072);
      break;
    case ak::HiddenSize::wide:
      size.hidden = small ? odd_eights(64) + 128 : odd_eights(4096) + 8192;
      size.intermediate = small ? odd_eights(64) + 1024 : odd_eights(8192) + 16384;
      break;
    default:
      size.kv_heads = random.between(2, small ? 2 : 12);
  }
  return size;
}
