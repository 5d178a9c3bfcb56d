#pragma once

// The tensors of a size, and the hidden sizes.

#include <autokernel/target.cuh>

namespace gqa {

// Size::head_major has one bit per tensor, in the order of ak::Tensor.
constexpr int kAllHeadMajor = 15;
constexpr long long kFarBatchElements = 1LL << 31;
constexpr long long kRowAlignment = 64;
constexpr long long kPageElements = 1 << 20;

enum Axis { kBatch, kToken, kHead };

// A tensor as it is allocated, which may be larger than what the problem uses of it.
struct Storage {
  long long used[3];
  long long spare[3] = {};
  Axis order[3] = {kHead, kToken, kBatch};  // The innermost first.
  long long strides[3] = {};
  ak::Extent extent;

  __device__ long long length(Axis axis) const { return used[axis] + spare[axis]; }

  // Gives the stride of each axis in turn. `widen` may add to the least that it can be.
  template <typename Widen>
  __device__ void stack(Widen widen) {
    long long elements = ak::kHeadDim;
    for (const Axis axis : order) {
      strides[axis] = widen(elements);
      elements = strides[axis] * length(axis);
    }
    extent = {2 * elements};
  }

  // Puts the outermost axis's last entry this far from its first, with nothing mapped between.
  __device__ void spread(long long elements) {
    const Axis outer = order[2];
    const long long pieces = length(outer);
    const long long stride =
        ak::ceil_div(elements / max(pieces - 1, 1LL), kPageElements) * kPageElements;
    if (stride < strides[outer] + 2 * kPageElements) return;
    extent = {2 * strides[outer], pieces, 2 * stride};
    strides[outer] = stride;
  }
};

// Any that an export takes: axes in any order, padded, far apart, or for an input overlapping.
__device__ inline void draw_layout(Storage& storage, bool is_input, ak::Random random) {
  constexpr int kMostPieces = 32;
  for (int i = random.between(0, 2); i > 0; --i) {
    Axis& inner = storage.order[random.between(0, 1)];
    Axis& outer = (&inner)[1];
    const Axis swapped = inner;
    inner = outer;
    outer = swapped;
  }
  storage.stack([&](long long least) {
    const long long kind = random.between(0, 7);
    if (kind == 0) return least + kRowAlignment * random.between(1, 5);
    return kind == 1 ? ak::ceil_div(least * random.between(3, 6) / 2, kRowAlignment) * kRowAlignment
                     : least;
  });
  const long long twist = random.between(0, 11);
  if (twist < 2 && storage.length(storage.order[2]) <= kMostPieces) {
    storage.spread(kFarBatchElements << twist);
  } else if (twist == 2 && is_input && storage.order[1] == kToken && storage.order[2] == kBatch) {
    // Each sequence starts one token after the last.
    storage.strides[kBatch] = storage.strides[kToken];
    storage.extent = {2 * storage.strides[kToken] *
                      (storage.length(kToken) + storage.used[kBatch])};
  }
}

__device__ inline Storage storage_of(const ak::Size& size, ak::Tensor tensor) {
  const bool is_input = tensor != ak::Tensor::out;
  Storage storage = {{size.batch, size.q_len, ak::kQHeads}};
  if (tensor == ak::Tensor::q) storage.spare[kHead] = size.spare_heads;
  if (tensor == ak::Tensor::k || tensor == ak::Tensor::v) {
    storage = {{size.batch, size.kv_len, ak::kKvHeads}, {0, size.spare_slots, 0}};
  }
  if ((size.head_major >> static_cast<int>(tensor) & 1) != 0) {
    storage.order[0] = kToken;
    storage.order[1] = kHead;
  }
  // In a third of the layouts V is stored like K, as in most caches.
  const bool follows_k = tensor == ak::Tensor::v && ak::random_bits(size.layout, 4) % 3 == 0;
  const uint64_t seed =
      ak::random_bits(size.layout, static_cast<int>(follows_k ? ak::Tensor::k : tensor));
  if (size.layout != 0 && seed % 4 != 0) {
    draw_layout(storage, is_input, ak::Random(seed));
  } else {
    storage.stack([](long long least) { return least; });
    if (size.far_batches != 0 && size.batch <= 3)
      storage.spread(kFarBatchElements * (size.batch - 1));
  }
  const long long used_bytes =
      2 * storage.used[kBatch] * storage.used[kToken] * storage.used[kHead] * ak::kHeadDim;
  if (!is_input)
    storage.extent.unused_bytes = storage.extent.bytes * storage.extent.pieces - used_bytes;
  return storage;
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
  if (size.q_len > size.kv_len) return;
  problem.batch = static_cast<int>(size.batch);
  problem.q_len = static_cast<int>(size.q_len);
  problem.kv_len = static_cast<int>(size.kv_len);
  ak::Strides* const strides[] = {&problem.q_strides, &problem.k_strides, &problem.v_strides,
                                  &problem.out_strides};
  for (int tensor = 0; tensor < 4; ++tensor) {
    const gqa::Storage storage = gqa::storage_of(size, static_cast<ak::Tensor>(tensor));
    *strides[tensor] = {storage.strides[gqa::kBatch], storage.strides[gqa::kToken],
                        storage.strides[gqa::kHead]};
    description.tensors[tensor] = storage.extent;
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
