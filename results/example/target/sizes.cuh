#pragma once

// The tensors of a size, and the hidden sizes.

#include <autokernel/target.cuh>

namespace gqa {

// Size::head_major has one bit per tensor, in the order of ak::Tensor.
constexpr int kAllHeadMajor = 15;
constexpr long long kFarBatchElements = 1LL << 31;

// A tensor as it is allocated, which may be larger than what the problem uses of it.
struct Storage {
  int tokens;
  int heads;
  bool is_head_major;
  bool is_far;

  __device__ long long batch_elements() const { return 1LL * tokens * heads * ak::kHeadDim; }

  __device__ ak::Strides strides() const {
    const long long batch = is_far ? kFarBatchElements : batch_elements();
    if (is_head_major) return {batch, ak::kHeadDim, 1LL * tokens * ak::kHeadDim};
    return {batch, 1LL * heads * ak::kHeadDim, ak::kHeadDim};
  }

  __device__ ak::Extent extent(long long batch) const {
    if (is_far) return {batch_elements() * 2, batch, kFarBatchElements * 2};
    return {batch * batch_elements() * 2};
  }
};

__device__ inline Storage storage_of(const ak::Size& size, ak::Tensor tensor) {
  const bool is_head_major = (size.head_major >> static_cast<int>(tensor) & 1) != 0;
  const int q_len = static_cast<int>(size.q_len);
  if (tensor == ak::Tensor::out) return {q_len, ak::kQHeads, is_head_major, false};
  if (tensor == ak::Tensor::q) {
    return {q_len, static_cast<int>(ak::kQHeads + size.spare_heads), is_head_major,
            size.far_batches != 0};
  }
  return {static_cast<int>(size.kv_len + size.spare_slots), ak::kKvHeads, is_head_major,
          size.far_batches != 0};
}

__device__ inline long long prime_from(long long number) {
  for (long long divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) {
      ++number;
      divisor = 1;
    }
  }
  return number;
}

}  // namespace gqa

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  problem.batch = static_cast<int>(size.batch);
  problem.q_len = static_cast<int>(size.q_len);
  problem.kv_len = static_cast<int>(size.kv_len);
  ak::Strides* const strides[] = {&problem.q_strides, &problem.k_strides, &problem.v_strides,
                                  &problem.out_strides};
  for (int tensor = 0; tensor < 4; ++tensor) {
    const gqa::Storage storage = gqa::storage_of(size, static_cast<ak::Tensor>(tensor));
    *strides[tensor] = storage.strides();
    description.tensors[tensor] = storage.extent(size.batch);
  }
  const double visible_pairs = size.q_len * (size.kv_len - (size.q_len - 1) / 2.0);
  description.operations = 4.0 * size.batch * ak::kQHeads * ak::kHeadDim * visible_pairs;
  description.bytes =
      4.0 * size.batch * ak::kHeadDim * (size.q_len * ak::kQHeads + size.kv_len * ak::kKvHeads);
  description.hard_rounds = ak::ceil_div(ak::kFamilies, ak::kKvHeads);
}

__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  const auto draw = [&](long long small_low, long long small_high, long long low, long long high) {
    return small ? random.between(small_low, small_high) : random.between(low, high);
  };
  ak::Size size;
  const auto prefill = [&](long long length) { size.q_len = size.kv_len = length; };
  // Short tiles in quick succession, few enough to fit the L2 cache: where loads overtake reads.
  const auto prompts = [&](long long length) {
    prefill(length);
    size.batch = (small ? 10 : 2200) / length;
  };
  const auto mix_layouts = [&] {
    size.head_major = random.between(1, gqa::kAllHeadMajor - 1);
    size.spare_heads = random.between(1, 2 * ak::kKvHeads);
    size.spare_slots = draw(1, 9, 1, 200);
  };

  switch (kind) {
    case ak::HiddenSize::one_key:
      break;
    case ak::HiddenSize::tiny_chunk:
      size.q_len = 2;
      size.kv_len = 5;
      break;
    case ak::HiddenSize::tiny_prefill:
      prefill(small ? 7 : 16);
      break;
    case ak::HiddenSize::part_filled_cache:
      prefill(small ? 11 : 107);
      size.spare_slots = (small ? 32 : 256) - size.kv_len;
      break;
    case ak::HiddenSize::under_tile:
      prefill(draw(16, 16, 1, 12) * (small ? 1 : 128) - 1);
      break;
    case ak::HiddenSize::over_tile:
      prefill(draw(32, 32, 1, 12) * (small ? 1 : 128) + 1);
      break;
    case ak::HiddenSize::prime_batch:
      prefill(gqa::prime_from(draw(3, 7, 130, 1100)));
      size.batch = random.between(2, 3);
      size.head_major = gqa::kAllHeadMajor;
      break;
    case ak::HiddenSize::chunk:
      size.q_len = draw(5, 9, 100, 700);
      size.kv_len = size.q_len + draw(25, 60, 1, 4000);
      size.batch = draw(1, 1, 1, 2);
      mix_layouts();
      break;
    case ak::HiddenSize::short_chunk:
      size.q_len = draw(9, 12, 9, 99);
      size.kv_len = size.q_len + draw(1, 9, 1, 9000);
      mix_layouts();
      break;
    case ak::HiddenSize::draft:
      // The first row's keys end before the last tile begins, and a later row's just where it does.
      size.q_len = draw(3, 4, 3, 8);
      size.kv_len = 64 * draw(1, 1, 16, 200) + random.between(1, size.q_len - 2);
      size.batch = draw(1, 1, 1, 3);
      mix_layouts();
      break;
    case ak::HiddenSize::odd_decode:
      size.kv_len = 64 * draw(0, 1, 1, 100) + random.between(1, 63);
      size.spare_slots = draw(1, 9, 1, 200);
      size.head_major = gqa::kAllHeadMajor;
      break;
    case ak::HiddenSize::batch_decode:
      size.kv_len = draw(17, 40, 200, 5000);
      size.batch = draw(2, 3, 2, 20);
      mix_layouts();
      break;
    case ak::HiddenSize::crowded_decode:
      size.kv_len = draw(2, 4, 2, 200);
      size.batch = draw(9, 12, 520, 700);
      break;
    case ak::HiddenSize::long_decode:
      size.kv_len = draw(257, 300, 66000, 140000) | 1;
      break;
    case ak::HiddenSize::long_prefill:
      prefill(draw(17, 23, 4100, 9000) | 1);
      break;
    case ak::HiddenSize::far_decode:
      size.kv_len = draw(9, 20, 300, 3000);
      size.batch = 2;
      size.far_batches = 1;
      break;
    case ak::HiddenSize::far_prefill:
      prefill(draw(3, 5, 130, 400));
      size.batch = 2;
      size.far_batches = 1;
      break;
    case ak::HiddenSize::short_prompts:
      prompts(draw(4, 5, 385, 600));
      break;
    case ak::HiddenSize::shorter_prompts:
      prompts(draw(2, 3, 65, 255));
      break;
  }
  return size;
}
