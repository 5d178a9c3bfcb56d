#pragma once

// The reference and the accuracy rule. For a row with probabilities p and values v,
//
//   error = |out - o| / max(|o|, sqrt(sum p_j^2 |v_j|^2)),  where o = sum p_j v_j,
//
// or the error of its lse if that is more. The second term is the size that o would have without
// cancellation.

#include <autokernel/target.cuh>

#include "inputs.cuh"

namespace paged {

constexpr int kChunkKeys = 256;

// The square of the least size that a row is measured against, where its type has few bits left.
constexpr float kLeastSquare = ak::kFp16 ? ak::kHeadDim * 1e-10f : 1e-36f;

// Returns `batch` for a padding token.
__device__ inline int sequence_of(const ak::Trial& trial, int token) {
  int low = 0;
  for (int high = trial.problem.batch; low < high;) {
    const int middle = (low + high) / 2;
    if (trial.q_starts[middle + 1] <= token) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

__device__ inline float dot_with(const float* query, const ak::Element* row) {
  float sums[8] = {};
  for (int first = 0; first < ak::kHeadDim; first += 8) {
    const Chunk chunk = *reinterpret_cast<const Chunk*>(row + first);
    for (int i = 0; i < 8; ++i) sums[i] += query[first + i] * static_cast<float>(chunk.values[i]);
  }
  return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

// A softmax over chunks of keys, in shared memory. Weights are relative to the largest logit yet.
struct RowSums {
  float query[ak::kHeadDim];
  double values[ak::kHeadDim];    // Of weight * v.
  double energies[ak::kHeadDim];  // Of (weight * v)^2.
  float weights[kChunkKeys];
  const ak::Element* v_rows[kChunkKeys];
};

struct Denominator {
  float top = -INFINITY;
  double sum = 0;
};

// Threads take turns at the chunk's keys, and then at the channels.
__device__ inline void add_chunk(const ak::Trial& trial, int sequence, int kv_head, int first_key,
                                 int keys, RowSums& sums, Denominator& denominator) {
  const ak::Problem& problem = trial.problem;
  float top = denominator.top;
  for (int i = threadIdx.x; i < keys; i += blockDim.x) {
    const int entry = (first_key + i) / problem.page_size;
    const int slot = (first_key + i) % problem.page_size;
    const int page = trial.page_table[problem.table_layout.offset(sequence, entry)];
    sums.v_rows[i] = trial.v + problem.v_layout.offset(sequence, page, slot, kv_head);
    float logit =
        problem.scale *
        dot_with(sums.query, trial.k + problem.k_layout.offset(sequence, page, slot, kv_head));
    if (problem.softcap > 0) logit = problem.softcap * tanhf(logit / problem.softcap);
    sums.weights[i] = logit;
    top = fmaxf(top, logit);
  }
  top = ak::block_max(top);
  float weights = 0;
  for (int i = threadIdx.x; i < keys; i += blockDim.x) {
    weights += sums.weights[i] = expf(sums.weights[i] - top);
  }
  const double decay = expf(denominator.top - top);
  denominator = {top, denominator.sum * decay + ak::block_sum(weights)};
  __syncthreads();
  for (int channel = threadIdx.x; channel < ak::kHeadDim; channel += blockDim.x) {
    float value = 0;
    float energy = 0;
#pragma unroll 8
    for (int i = 0; i < keys; ++i) {
      const float term = sums.weights[i] * static_cast<float>(sums.v_rows[i][channel]);
      value += term;
      energy += term * term;
    }
    sums.values[channel] = sums.values[channel] * decay + value;
    sums.energies[channel] = sums.energies[channel] * decay * decay + energy;
  }
  __syncthreads();
}

// The whole block works on one row.
__device__ inline float row_error(const ak::Trial& trial, int token, int head) {
  __shared__ RowSums sums;
  const ak::Problem& problem = trial.problem;
  __syncthreads();
  for (int channel = threadIdx.x; channel < ak::kHeadDim; channel += blockDim.x) {
    sums.query[channel] = trial.q[problem.q_layout.offset(token, head) + channel];
    sums.values[channel] = sums.energies[channel] = 0;
  }
  __syncthreads();

  Denominator denominator;
  if (const int sequence = sequence_of(trial, token); sequence < problem.batch) {
    if (problem.has_sinks) denominator = {trial.sinks[head], 1};
    const int kv_len = trial.kv_lens[sequence];
    const int position = kv_len - (trial.q_starts[sequence + 1] - token);
    const int end = min(position + problem.window_right + 1, kv_len);
    for (int key = max(position - problem.window_left, 0); key < end; key += kChunkKeys) {
      add_chunk(trial, sequence, head / ak::kGroup, key, min(end - key, kChunkKeys), sums,
                denominator);
    }
  }

  const double share = denominator.sum == 0 ? 0 : 1 / denominator.sum;
  const ak::Element* out = trial.out + (1LL * token * ak::kQHeads + head) * ak::kHeadDim;
  float difference = 0;
  float norm = 0;
  float energy = 0;
  for (int channel = threadIdx.x; channel < ak::kHeadDim; channel += blockDim.x) {
    const float expected = sums.values[channel] * share;
    const float miss = static_cast<float>(out[channel]) - expected;
    difference += miss * miss;
    norm += expected * expected;
    energy += sums.energies[channel] * share * share;
  }
  const float size = fmaxf(fmaxf(ak::block_sum(norm), ak::block_sum(energy)), kLeastSquare);
  const float error = sqrtf(ak::block_sum(difference) / size);

  // fp32 itself cannot hold a large one to 0.01.
  const float lse = denominator.top + logf(denominator.sum);
  const float found = trial.lse[1LL * head * problem.tokens + token];
  const float lse_error = found == lse ? 0 : fabsf(found - lse) / (1 + 1e-4f * fabsf(lse));
  return error >= 0 && lse_error >= 0 ? fmaxf(error, lse_error) : INFINITY;
}

// Which tokens of each head are compared: all where that is cheap. Otherwise a secret one from
// every stretch, and the first and last of the sequences, or of a secret few.
struct Sampling {
  __device__ explicit Sampling(const ak::Trial& trial) {
    constexpr double kCheapRowsTimesKeys = 4e7;
    constexpr int kLongestStretch = 64;
    constexpr int kSpotChecks = 4;
    const ak::Problem& problem = trial.problem;
    const double cost = 1.0 * problem.tokens * ak::kQHeads * trial.size.kv_len;
    if (!trial.thorough) stretch = ak::ceil_div(problem.tokens, kSpotChecks);
    // With few tokens to a sequence, its edges would cost as much as all of them.
    const bool samples = trial.thorough && problem.tokens > 4 * problem.batch;
    while (samples && stretch < kLongestStretch && cost > kCheapRowsTimesKeys * stretch)
      stretch *= 2;
    stretches = ak::ceil_div(problem.tokens, stretch);
    edges = stretch == 1 ? 0 : trial.thorough ? 2 * problem.batch : 2;
  }

  __device__ int token(const ak::Trial& trial, int sample, uint64_t secret) const {
    const ak::Problem& problem = trial.problem;
    if (sample < stretches) {
      return sample * stretch + secret % min(stretch, problem.tokens - sample * stretch);
    }
    const int edge = sample - stretches;
    const int sequence = trial.thorough ? edge / 2 : secret % problem.batch;
    return min(max(trial.q_starts[sequence + edge % 2] - edge % 2, 0), problem.tokens - 1);
  }

  int stretch = 1;
  int stretches;
  int edges;
};

}  // namespace paged

__device__ void compare_outputs(const ak::Trial& trial) {
  const paged::Sampling sampling(trial);
  const uint64_t seed = ak::random_bits(ak::random_bits(trial.seed, gqa::kRows), trial.round);
  const int rows = (sampling.stretches + sampling.edges) * ak::kQHeads;
  for (int index = blockIdx.x; index < rows; index += gridDim.x) {
    const int head = index % ak::kQHeads;
    const int token = sampling.token(trial, index / ak::kQHeads, ak::random_bits(seed, index));
    const float error = paged::row_error(trial, token, head);
    if (threadIdx.x == 0) {
      trial.report(gqa::family_of(trial, head / ak::kGroup), error,
                   (token + 0.5f) / trial.problem.tokens);
    }
  }
}
