#pragma once

// The input families. In a hard round each KV head, with its query heads, gets a family of its own.

#include <autokernel/target.cuh>

#include "sizes.cuh"

namespace gqa {

// Streams of one trial's seed.
enum Stream { kRotation = 4, kChannel, kNeedles, kRows };

__device__ inline ak::Family family_of(const ak::Trial& trial, int kv_head) {
  if (trial.round == ak::kPlainRound) return ak::Family::normal;
  const int rotation = static_cast<int>(ak::random_bits(trial.seed, kRotation) % ak::kFamilies);
  return static_cast<ak::Family>((rotation + trial.round * ak::kKvHeads + kv_head) % ak::kFamilies);
}

// Some families shift the logits through one channel, which holds this in every query.
constexpr float kSteeringQuery = 16;

__device__ inline bool steers_logits(ak::Family family) {
  return family == ak::Family::low_logits || family == ak::Family::rising_logits ||
         family == ak::Family::sink || family == ak::Family::needles;
}

__device__ inline float logit_shift(const ak::Trial& trial, ak::Family family, int key) {
  constexpr int kRandomNeedles = 6;
  const int kv_len = trial.problem.kv_len;
  if (family == ak::Family::low_logits) return -200;
  if (family == ak::Family::rising_logits) return 120.0f * key / kv_len;
  if (family == ak::Family::sink) return key == 0 ? logf(kv_len) + 1 : 0;
  const uint64_t draw = ak::random_bits(ak::random_bits(trial.seed, kNeedles), key);
  const bool is_needle = key == 0 || key == kv_len - 1 || draw % kv_len < kRandomNeedles;
  return is_needle ? logf(kv_len) + 2 : 0;
}

// Turns a standard normal value into the family's.
__device__ inline float shape(const ak::Trial& trial, ak::Family family, ak::Tensor tensor,
                              int token, bool is_special_channel, float normal) {
  using ak::Family;
  if (tensor == ak::Tensor::v) {
    if (family == Family::large_v) return normal * 1e5f;
    if (family == Family::tiny_v) return normal * 1e-7f;
    if (family == Family::sink && token == 0) return normal * 1e-3f;
    if (family == Family::v_channel && is_special_channel) return normal * 100;
    if (family == Family::opposed) return 1;
    return family == Family::constant_v ? 64 : normal;
  }
  const bool is_query = tensor == ak::Tensor::q;
  if (family == Family::qk_x10) return normal * 10;
  if (family == Family::qk_x16) return normal * 16;
  if (family == Family::opposed) return is_query ? 64 : -64;
  if (is_query && (family == Family::zero_q || family == Family::constant_v)) return 0;
  if (!is_special_channel) return normal;
  if (family == Family::k_channel && !is_query) return normal * 1000;
  if (!steers_logits(family)) return normal;
  return is_query ? kSteeringQuery
                  : logit_shift(trial, family, token) * sqrtf(ak::kHeadDim) / kSteeringQuery;
}

// What the problem does not use of the allocation becomes NaN.
template <ak::Tensor kTensor>
__device__ void fill_tensor(const ak::Trial& trial, __nv_bfloat16* data) {
  struct alignas(16) Chunk {
    __nv_bfloat16 values[8];
  };
  constexpr unsigned kChunksPerRow = ak::kHeadDim / 8;
  constexpr bool kIsQuery = kTensor == ak::Tensor::q;
  const Storage storage = storage_of(trial.size, kTensor);
  const uint64_t seed = ak::random_bits(trial.seed, static_cast<int>(kTensor));
  const unsigned special_channel = ak::random_bits(trial.seed, kChannel) % ak::kHeadDim;
  const long long chunks = trial.problem.batch * storage.batch_elements() / 8;

  for (long long index = ak::grid_thread(); index < chunks; index += ak::grid_threads()) {
    const auto row = static_cast<unsigned>(index / kChunksPerRow);
    const unsigned first_channel = index % kChunksPerRow * 8;
    const int head = row % storage.heads;
    const int token = row / storage.heads % storage.tokens;
    const int batch = row / storage.heads / storage.tokens;
    const bool is_used = kIsQuery ? head < ak::kQHeads : token < trial.problem.kv_len;
    const ak::Family family = family_of(trial, kIsQuery ? head / ak::kGroup : head);

    float values[8];
    for (int i = 0; i < 8; i += 2) {
      const float2 normals = ak::random_normals(seed, index * 8 + i);
      values[i] = normals.x;
      values[i + 1] = normals.y;
    }
    if (family != ak::Family::normal) {
      for (unsigned i = 0; i < 8; ++i) {
        values[i] =
            shape(trial, family, kTensor, token, first_channel + i == special_channel, values[i]);
      }
    }
    Chunk chunk;
    for (int i = 0; i < 8; ++i) {
      chunk.values[i] = __float2bfloat16(is_used ? values[i] : __uint_as_float(0x7FC00000));
    }
    *reinterpret_cast<Chunk*>(data + storage.strides().offset(batch, token, head) + first_channel) =
        chunk;
  }
}

}  // namespace gqa

__device__ void fill_inputs(const ak::Trial& trial) {
  gqa::fill_tensor<ak::Tensor::q>(trial, trial.q);
  gqa::fill_tensor<ak::Tensor::k>(trial, trial.k);
  gqa::fill_tensor<ak::Tensor::v>(trial, trial.v);
}
