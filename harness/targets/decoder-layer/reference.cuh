#pragma once

// The reference, stage by stage. Each stage starts from what the kernel wrote for the one before,
// so no error adds up and none hides behind the residual. A block takes a head or 64 columns.

#include "inputs.cuh"

namespace layer {

using rows::Value;

constexpr int kHalf = ak::kHeadDim / 2;

__device__ inline void report(const ak::Trial& trial, ak::Family stage, int row, float error) {
  if (threadIdx.x != 0) return;
  const float position = (row + 0.5f) / trial.problem.batch;
  trial.report(rows::family_of(trial, row, kInputFamilies), error, position);
  trial.report(stage, error, position);
}

__device__ inline long long cache_offset(const ak::Trial& trial, int row, int kv_head,
                                         long long slot) {
  return ((1LL * row * trial.problem.kv_heads + kv_head) * trial.problem.capacity + slot) *
         ak::kHeadDim;
}

// One of the three projections. Values have no head norm, and are not rotated.
struct Projection {
  const Element* matrix;
  const Element* bias;
  const Element* norm;
};

__device__ inline float head_error(const ak::Trial& trial, int row, const Projection& projection,
                                   int first, const Element* found) {
  __shared__ Value head[ak::kHeadDim];
  const int hidden = trial.problem.hidden;
  const rows::Normalised input(trial.x + row * hidden, trial.attention_norm, hidden, trial.eps);
  float squares = 0;
  for (int i = threadIdx.x; i < ak::kHeadDim; i += blockDim.x) {
    const float bias = ak::kBias ? static_cast<float>(projection.bias[first + i]) : 0;
    head[i] = rows::plus(input.times(projection.matrix, first + i), bias);
    squares += head[i].expected * head[i].expected;
  }
  const float scale = 1 / sqrtf(ak::block_sum(squares) / ak::kHeadDim + trial.eps);
  return rows::error_of(found, ak::kHeadDim, [&](int i) -> Value {
    if (projection.norm == nullptr) return head[i];
    const auto gain = [&](int at) {
      return ak::kQkNorm ? scale * static_cast<float>(projection.norm[at]) : 1;
    };
    const int other = i ^ kHalf;
    const float own_factor = gain(i) * static_cast<float>(trial.cos[row * ak::kHeadDim + i]);
    const float other_factor =
        gain(other) * static_cast<float>(trial.sin[row * ak::kHeadDim + i]) * (i < kHalf ? -1 : 1);
    return {own_factor * head[i].expected + other_factor * head[other].expected,
            hypotf(own_factor * head[i].size, other_factor * head[other].size)};
  });
}

__device__ inline void compare_heads(const ak::Trial& trial) {
  const int q_width = trial.problem.q_width;
  const int kv_width = trial.problem.kv_heads * ak::kHeadDim;
  rows::for_each_unit(
      trial.problem.batch, q_width + 2 * kv_width, ak::kHeadDim, [&](int row, int first, int) {
        const bool is_query = first < q_width;
        const bool is_key = first < q_width + kv_width;
        const int own_first = is_query ? first : (first - q_width) % kv_width;
        const Projection projection =
            is_query ? Projection{trial.q_weight, trial.q_bias, trial.q_norm}
            : is_key ? Projection{trial.k_weight, trial.k_bias, trial.k_norm}
                     : Projection{trial.v_weight, trial.v_bias, nullptr};
        const Element* found =
            is_query ? trial.queries + row * q_width + first
                     : (is_key ? trial.k_cache : trial.v_cache) +
                           cache_offset(trial, row, own_first / ak::kHeadDim, trial.position[0]);
        report(trial, ak::Family::heads, row, head_error(trial, row, projection, own_first, found));
      });
}

__device__ inline float attention_error(const ak::Trial& trial, int row, int first) {
  constexpr int kBatchKeys = 256;
  __shared__ float weights[kBatchKeys];
  __shared__ float sums[ak::kHeadDim];
  __shared__ float squares[ak::kHeadDim];
  const long long at = 1LL * row * trial.problem.q_width + first;
  const long long start =
      cache_offset(trial, row, first / ak::kHeadDim / ak::kGroup, trial.first_keys[row]);
  const int keys = static_cast<int>(trial.position[0] - trial.first_keys[row]) + 1;
  const auto logit = [&](int key) {
    const Element* cached = trial.k_cache + start + 1LL * key * ak::kHeadDim;
    return rows::product(trial.queries + at, nullptr, cached, ak::kHeadDim).expected /
           sqrtf(ak::kHeadDim);
  };
  float largest = -INFINITY;
  for (int key = threadIdx.x; key < keys; key += blockDim.x) largest = fmaxf(largest, logit(key));
  largest = ak::block_max(largest);

  for (int i = threadIdx.x; i < ak::kHeadDim; i += blockDim.x) sums[i] = squares[i] = 0;
  float total = 0;
  for (int base = 0; base < keys; base += kBatchKeys) {
    const int count = min(kBatchKeys, keys - base);
    __syncthreads();
    for (int key = threadIdx.x; key < count; key += blockDim.x) {
      weights[key] = expf(logit(base + key) - largest);
      total += weights[key];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < ak::kHeadDim; i += blockDim.x) {
      const Element* values = trial.v_cache + start + 1LL * base * ak::kHeadDim + i;
      float sum = 0;
      float square = 0;
#pragma unroll 8
      for (int key = 0; key < count; ++key) {
        const float term = weights[key] * static_cast<float>(values[key * ak::kHeadDim]);
        sum += term;
        square += term * term;
      }
      sums[i] += sum;
      squares[i] += square;
    }
  }
  total = ak::block_sum(total);
  return rows::error_of(trial.attended + at, ak::kHeadDim, [&](int i) -> Value {
    return {sums[i] / total, fmaxf(fabsf(sums[i]), sqrtf(squares[i])) / total};
  });
}

// found = base + input times matrix
__device__ inline void compare_sum(const ak::Trial& trial, ak::Family stage, const Element* found,
                                   const Element* base, const Element* input, const Element* matrix,
                                   int depth) {
  const int hidden = trial.problem.hidden;
  rows::for_each_unit(
      trial.problem.batch, hidden, rows::kUnitColumns, [&](int row, int first, int count) {
        const int at = row * hidden + first;
        report(trial, stage, row, rows::error_of(found + at, count, [&](int i) {
                 return rows::plus(rows::product(input + row * depth, nullptr,
                                                 matrix + 1LL * (first + i) * depth, depth),
                                   static_cast<float>(base[at + i]));
               }));
      });
}

__device__ inline void compare_activation(const ak::Trial& trial) {
  const int hidden = trial.problem.hidden;
  const int width = trial.problem.intermediate;
  rows::for_each_unit(
      trial.problem.batch, width, rows::kUnitColumns, [&](int row, int first, int count) {
        const rows::Normalised input(trial.residual + row * hidden, trial.mlp_norm, hidden,
                                     trial.eps);
        const float error =
            rows::error_of(trial.activated + row * width + first, count, [&](int i) -> Value {
              const Value gate = input.times(trial.gate_weight, first + i);
              const Value up = input.times(trial.up_weight, first + i);
              return {gate.expected / (1 + expf(-gate.expected)) * up.expected,
                      gate.size * up.size};
            });
        report(trial, ak::Family::activated, row, error);
      });
}

}  // namespace layer

__device__ void compare_outputs(const ak::Trial& trial) {
  using namespace layer;
  const ak::Problem& problem = trial.problem;
  compare_heads(trial);
  rows::for_each_unit(problem.batch, problem.q_width, ak::kHeadDim, [&](int row, int first, int) {
    report(trial, ak::Family::attended, row, attention_error(trial, row, first));
  });
  compare_sum(trial, ak::Family::residual, trial.residual, trial.x, trial.attended, trial.o_weight,
              problem.q_width);
  compare_activation(trial);
  compare_sum(trial, ak::Family::out, trial.out, trial.residual, trial.activated, trial.down_weight,
              problem.intermediate);
}
