#pragma once

// The input families of attention, dense or paged. In a hard round each KV head, with its query
// heads, gets a family of its own.

#include <autokernel/target.cuh>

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

__device__ inline float logit_shift(const ak::Trial& trial, ak::Family family, int key,
                                    int kv_len) {
  constexpr int kRandomNeedles = 6;
  if (family == ak::Family::low_logits) return -200;
  if (family == ak::Family::rising_logits) return 120.0f * key / kv_len;
  if (family == ak::Family::sink) return key == 0 ? logf(kv_len) + 1 : 0;
  const uint64_t draw = ak::random_bits(ak::random_bits(trial.seed, kNeedles), key);
  const bool is_needle = key == 0 || key == kv_len - 1 || draw % kv_len < kRandomNeedles;
  return is_needle ? logf(kv_len) + 2 : 0;
}

// Turns a standard normal value into the family's.
__device__ inline float shape(const ak::Trial& trial, ak::Family family, ak::Tensor tensor,
                              int token, int kv_len, bool is_special_channel, float normal) {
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
  // Exact, and far below any finite stand-in for a mask that fp16 can hold.
  if (family == Family::sunken && is_special_channel) return is_query ? 1024 : -1024;
  if (is_query &&
      (family == Family::sunken || family == Family::zero_q || family == Family::constant_v))
    return 0;
  if (!is_special_channel) return normal;
  if (family == Family::k_channel && !is_query) return normal * 1000;
  if (!steers_logits(family)) return normal;
  return is_query
             ? kSteeringQuery
             : logit_shift(trial, family, token, kv_len) * sqrtf(ak::kHeadDim) / kSteeringQuery;
}

}  // namespace gqa
