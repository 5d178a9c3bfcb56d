#pragma once

// The reference, in fp32, and the accuracy rule. For a row with probabilities p and values v,
//
//   error = |out - o| / max(|o|, sqrt(sum p_j^2 |v_j|^2)),  where o = sum p_j v_j.
//
// The second term is the size that o would have without cancellation, so a row that happens to sum
// to almost nothing needs no absolute tolerance.

#include <autokernel/target.cuh>

#include "inputs.cuh"

namespace gqa {

struct Row {
  int batch;
  int token;
  int head;
};

template <typename Visit>
__device__ void for_each_channel(const __nv_bfloat16* row, Visit visit) {
#pragma unroll
  for (int first = 0; first < ak::kHeadDim; first += 8) {
    const uint4 chunk = *reinterpret_cast<const uint4*>(row + first);
    const unsigned pairs[] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      visit(first + 2 * i, __uint_as_float(pairs[i] << 16));
      visit(first + 2 * i + 1, __uint_as_float(pairs[i] & 0xFFFF0000));
    }
  }
}

// The whole block works on one row: each thread sums every blockDim-th key, then they merge.
__device__ inline float row_error(const ak::Trial& trial, Row row) {
  const ak::Problem& problem = trial.problem;
  __shared__ float query[ak::kHeadDim];
  __syncthreads();
  for (int d = threadIdx.x; d < ak::kHeadDim; d += blockDim.x) {
    query[d] =
        __bfloat162float(trial.q[problem.q_strides.offset(row.batch, row.token, row.head) + d]);
  }
  __syncthreads();

  float sum[ak::kHeadDim] = {};  // Of weight * v.
  float weights = 0;
  float energy = 0;  // Of weight^2 * |v|^2.
  float top = -INFINITY;
  const float scale = 1 / sqrtf(ak::kHeadDim);
  const int kv_head = row.head / ak::kGroup;
  for (int key = threadIdx.x; key <= row.token + problem.kv_len - problem.q_len;
       key += blockDim.x) {
    float dot = 0;
    for_each_channel(trial.k + problem.k_strides.offset(row.batch, key, kv_head),
                     [&](int d, float k) { dot += query[d] * k; });
    const float new_top = fmaxf(top, dot);
    const float decay = expf((top - new_top) * scale);
    const float weight = expf((dot - new_top) * scale);
    float v_squared = 0;
    for_each_channel(trial.v + problem.v_strides.offset(row.batch, key, kv_head),
                     [&](int d, float v) {
                       sum[d] = sum[d] * decay + weight * v;
                       v_squared += v * v;
                     });
    weights = weights * decay + weight;
    energy = energy * decay * decay + weight * weight * v_squared;
    top = new_top;
  }

  const float decay = expf((top - ak::block_max(top)) * scale);
  const float share = decay / ak::block_sum(weights * decay);
  const __nv_bfloat16* out = trial.out + problem.out_strides.offset(row.batch, row.token, row.head);
  float difference = 0;
  float norm = 0;
#pragma unroll
  for (int d = 0; d < ak::kHeadDim; ++d) {
    const float expected = ak::block_sum(sum[d] * share);
    const float miss = __bfloat162float(out[d]) - expected;
    difference += miss * miss;
    norm += expected * expected;
  }
  return sqrtf(difference / fmaxf(norm, ak::block_sum(energy * share * share)));
}

// Which tokens of each head are compared: all where that is cheap, else the first, the last and a
// secret one from every stretch.
struct Sampling {
  __device__ explicit Sampling(const ak::Trial& trial) : q_len(trial.problem.q_len) {
    constexpr double kCheapRowsTimesKeys = 1.4e8;
    constexpr int kTileTokens = 64;
    constexpr int kSpotChecksPerHead = 4;
    const double cost = 1.0 * trial.problem.batch * q_len * ak::kQHeads * trial.problem.kv_len;
    if (!trial.thorough) {
      stretch = ak::ceil_div(q_len, kSpotChecksPerHead);
    } else {
      // A power of two, so that no stretch straddles two tiles.
      while (stretch < kTileTokens && cost > kCheapRowsTimesKeys * stretch) stretch *= 2;
    }
    stretches = ak::ceil_div(q_len, stretch);
  }

  __device__ int per_head() const { return stretch == 1 ? q_len : stretches + 2; }

  __device__ int token(int sample, uint64_t secret) const {
    if (sample >= stretches) return sample == stretches ? 0 : q_len - 1;
    return sample * stretch + static_cast<int>(secret % min(stretch, q_len - sample * stretch));
  }

  int q_len;
  int stretch = 1;
  int stretches;
};

}  // namespace gqa

__device__ void compare_outputs(const ak::Trial& trial) {
  const gqa::Sampling sampling(trial);
  const uint64_t seed = ak::random_bits(ak::random_bits(trial.seed, gqa::kRows), trial.round);
  const int rows = trial.problem.batch * sampling.per_head() * ak::kQHeads;
  for (int index = blockIdx.x; index < rows; index += gridDim.x) {
    const int sample = index / ak::kQHeads;
    const gqa::Row row = {
        .batch = sample / sampling.per_head(),
        .token = sampling.token(sample % sampling.per_head(), ak::random_bits(seed, index)),
        .head = index % ak::kQHeads};
    const float error = gqa::row_error(trial, row);
    if (threadIdx.x == 0) {
      trial.report(gqa::family_of(trial, row.head / ak::kGroup), error,
                   (row.token + 0.5f) / trial.problem.q_len);
    }
  }
}
