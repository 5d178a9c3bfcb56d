#pragma once

// The input families, and which slots of the cache are in use.

#include "rows.cuh"

namespace layer {

using ak::Element;

// Those after them name a stage.
constexpr int kInputFamilies = static_cast<int>(ak::Family::heads);

__device__ inline int longest_of(const ak::Size& size) {
  return size.keys == 0 ? size.capacity : min(size.keys, size.capacity);
}

__device__ inline int timed_length(const ak::Size& size, int row) {
  return size.padded ? ak::ceil_div(longest_of(size) * (row + 1LL), size.batch) : longest_of(size);
}

// From 0 to `most`, and often at or near an end.
__device__ inline int draw_up_to(uint64_t bits, int most) {
  const int any = bits / 8 % (most + 1);
  const int near = any % 70;
  return bits % 8 < 3    ? any
         : bits % 8 < 5  ? most
         : bits % 8 == 5 ? most - near
         : bits % 8 == 6 ? near
                         : 0;
}

__device__ inline int position_of(const ak::Trial& trial) {
  if (trial.round == ak::kPlainRound) return longest_of(trial.size) - 1;
  return draw_up_to(rows::draw(trial, ak::Tensor::position, trial.round),
                    trial.problem.capacity - 1);
}

__device__ inline int first_key_of(const ak::Trial& trial, int row, int position) {
  if (trial.round == ak::kPlainRound) return position + 1 - timed_length(trial.size, row);
  const uint64_t bits = rows::draw(trial, ak::Tensor::first_keys, trial.round * 64 + row);
  return position - draw_up_to(bits, position);
}

// Where an element of a cache lies, and what it holds.
struct Slot {
  __device__ Slot(const ak::Trial& trial, long long element, int position)
      : index(static_cast<unsigned>(element / ak::kHeadDim) % trial.problem.capacity) {
    const int row = static_cast<unsigned>(element / ak::kHeadDim) / trial.problem.capacity /
                    trial.problem.kv_heads;
    const int first_key = first_key_of(trial, row, position);
    family = rows::family_of(trial, row, kInputFamilies);
    is_cached = index >= first_key && index < position;
    is_needle = index == first_key || index == position - 1 || index % 997 == trial.seed % 997;
  }

  // A real cache has old tokens there, which NaN would not show a kernel to be masking by value.
  __device__ float unused(float value) const {
    return family == ak::Family::tiny ? 100 * value : NAN;
  }

  __device__ float key(float value) const {
    if (!is_cached) return unused(value);
    return family == ak::Family::sharp ? 40 * value : family == ak::Family::flat ? 0 : value;
  }

  __device__ float value(float value) const {
    if (!is_cached) return unused(value);
    if (family == ak::Family::flat) return (ak::kFp16 ? 1e3f : 1e5f) * (2 + value);
    if (family == ak::Family::needles && is_needle) return 300 * value;
    // With an x of zeros, the residual is then so small that its epsilon matters.
    if (family == ak::Family::zeros) return 2e-3f * value;
    return family == ak::Family::faint ? 1e-4f * value : value;
  }

  int index;
  ak::Family family;
  bool is_cached;
  bool is_needle;
};

__device__ inline void fill_caches(const ak::Trial& trial) {
  const ak::Problem& problem = trial.problem;
  const int position = position_of(trial);
  const long long count = 1LL * problem.batch * problem.kv_heads * problem.capacity * ak::kHeadDim;
  rows::fill(trial, ak::Tensor::k_cache, trial.k_cache, count,
             [&](long long i, float value) { return Slot(trial, i & -8LL, position).key(value); });
  rows::fill(trial, ak::Tensor::v_cache, trial.v_cache, count, [&](long long i, float value) {
    return Slot(trial, i & -8LL, position).value(value);
  });
  if (ak::grid_thread() == 0) trial.position[0] = position;
  for (int row = ak::grid_thread(); row < problem.batch; row += ak::grid_threads()) {
    trial.first_keys[row] = first_key_of(trial, row, position);
  }
}

// The halves of a head get angles of their own, since the formula does not promise equal ones.
__device__ inline void fill_angles(const ak::Trial& trial) {
  const int count = trial.problem.batch * ak::kHeadDim;
  rows::fill(trial, ak::Tensor::cos, trial.cos, count,
             [](int, float value) { return __cosf(1.8f * value); });
  rows::fill(trial, ak::Tensor::cos, trial.sin, count,
             [](int, float value) { return __sinf(1.8f * value); });
}

// The norms hide the size of x from all that follows them, so hard rounds vary these weights.
struct Gains {
  __device__ explicit Gains(const ak::Trial& trial) {
    if (trial.round == ak::kPlainRound) return;
    const uint64_t kind = (rows::draw(trial, ak::Tensor::gate_weight, -1) % 3 + trial.round) % 3;
    if (kind == 0) gate = 64;
    if (kind == 1) bias = 0x1p-8f;
    if (kind == 1 && ak::kQkNorm) heads = 0x1p-8f;
  }

  float gate = 1;   // Past where exp() overflows.
  float heads = 1;  // Down to where a head norm's epsilon matters.
  float bias = 1;
};

__device__ inline void fill_weights(const ak::Trial& trial) {
  using enum ak::Tensor;
  const ak::Problem& problem = trial.problem;
  const int kv_width = problem.kv_heads * ak::kHeadDim;
  const Gains gains(trial);
  rows::fill_matrix(trial, q_weight, trial.q_weight, problem.q_width, problem.hidden, gains.heads);
  rows::fill_matrix(trial, k_weight, trial.k_weight, kv_width, problem.hidden, gains.heads);
  rows::fill_matrix(trial, v_weight, trial.v_weight, kv_width, problem.hidden);
  rows::fill_matrix(trial, o_weight, trial.o_weight, problem.hidden, problem.q_width);
  rows::fill_matrix(trial, gate_weight, trial.gate_weight, problem.intermediate, problem.hidden,
                    gains.gate);
  rows::fill_matrix(trial, up_weight, trial.up_weight, problem.intermediate, problem.hidden);
  rows::fill_matrix(trial, down_weight, trial.down_weight, problem.hidden, problem.intermediate);
  rows::fill(trial, attention_norm, trial.attention_norm, problem.hidden, rows::norm_weight);
  rows::fill(trial, mlp_norm, trial.mlp_norm, problem.hidden, rows::norm_weight);

  const auto bias = [&](int, float value) { return ak::kBias ? gains.bias * value : NAN; };
  rows::fill(trial, q_bias, trial.q_bias, problem.q_width, bias);
  rows::fill(trial, k_bias, trial.k_bias, kv_width, bias);
  rows::fill(trial, v_bias, trial.v_bias, kv_width, bias);
  const auto gain = [](int i, float value) {
    return ak::kQkNorm ? rows::norm_weight(i, value) : NAN;
  };
  rows::fill(trial, q_norm, trial.q_norm, ak::kHeadDim, gain);
  rows::fill(trial, k_norm, trial.k_norm, ak::kHeadDim, gain);
}

}  // namespace layer

__device__ void fill_inputs(const ak::Trial& trial) {
  rows::fill_x(trial, layer::kInputFamilies);
  layer::fill_angles(trial);
  layer::fill_weights(trial);
  layer::fill_caches(trial);
}
