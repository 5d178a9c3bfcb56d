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

// Neighbouring lanes share a key and take turns at its channels, eight at a time.
#ifdef __CUDA_ARCH__
constexpr int kKeyLanes = 4;
#else
constexpr int kKeyLanes = 1;
#endif
constexpr int kLaneChannels = ak::kHeadDim / kKeyLanes;

__device__ inline int channel_of(int lane_channel) {
  return (lane_channel / 8 * kKeyLanes + threadIdx.x % kKeyLanes) * 8 + lane_channel % 8;
}

template <typename Visit>
__device__ void for_each_channel(const __nv_bfloat16* row, Visit visit) {
#pragma unroll
  for (int first = 0; first < kLaneChannels; first += 8) {
    const uint4 chunk = *reinterpret_cast<const uint4*>(row + channel_of(first));
    const unsigned pairs[] = {chunk.x, chunk.y, chunk.z, chunk.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      visit(first + 2 * i, __uint_as_float(pairs[i] << 16));
      visit(first + 2 * i + 1, __uint_as_float(pairs[i] & 0xFFFF0000));
    }
  }
}

// An online softmax over a lane's share of the keys and channels. Weights are relative to `top`.
struct PartialSums {
  float top = -INFINITY;
  float weights = 0;
  float energy = 0;                  // Of weight^2 * v^2.
  float values[kLaneChannels] = {};  // Of weight * v.
};

__device__ inline float weight_of(float dot, float top) {
  return expf((dot - top) * (1 / sqrtf(ak::kHeadDim)));
}

__device__ inline PartialSums sum_keys(const ak::Trial& trial, Row row) {
  const ak::Problem& problem = trial.problem;
  float query[kLaneChannels];
  for_each_channel(trial.q + problem.q_strides.offset(row.batch, row.token, row.head),
                   [&](int c, float q) { query[c] = q; });
  const unsigned neighbours = ((1U << kKeyLanes) - 1) << (threadIdx.x % 32 / kKeyLanes * kKeyLanes);
  const int kv_head = row.head / ak::kGroup;
  const int last_key = row.token + problem.kv_len - problem.q_len;
  PartialSums sums;
#pragma unroll 1
  for (int key = threadIdx.x / kKeyLanes; key <= last_key; key += blockDim.x / kKeyLanes) {
    float dot = 0;
    float value[kLaneChannels];
    for_each_channel(trial.v + problem.v_strides.offset(row.batch, key, kv_head),
                     [&](int c, float v) { value[c] = v; });
    for_each_channel(trial.k + problem.k_strides.offset(row.batch, key, kv_head),
                     [&](int c, float k) { dot += query[c] * k; });
    for (int lanes = 1; lanes < kKeyLanes; lanes *= 2) {
      dot += __shfl_xor_sync(neighbours, dot, lanes);
    }
    if (dot > sums.top) {
      const float decay = weight_of(sums.top, dot);
      sums.top = dot;
      sums.weights *= decay;
      sums.energy *= decay * decay;
      for (float& sum : sums.values) sum *= decay;
    }
    const float weight = weight_of(dot, sums.top);
    float squares = 0;
    for (int c = 0; c < kLaneChannels; ++c) {
      sums.values[c] += weight * value[c];
      squares += value[c] * value[c];
    }
    sums.weights += weight;
    sums.energy += weight * weight * squares;
  }
  return sums;
}

// The whole block, of at most 256 threads, works on one row.
__device__ inline float row_error(const ak::Trial& trial, Row row) {
  const PartialSums sums = sum_keys(trial, row);
  const float decay = weight_of(sums.top, ak::block_max(sums.top));
  const float share = decay * kKeyLanes / ak::block_sum(sums.weights * decay);

  __shared__ float per_warp[8][ak::kHeadDim];
#pragma unroll
  for (int c = 0; c < kLaneChannels; ++c) {
    float part = sums.values[c] * share;
    for (int lanes = kKeyLanes; kKeyLanes > 1 && lanes < 32; lanes *= 2) {
      part += __shfl_xor_sync(~0U, part, lanes);
    }
    if (threadIdx.x % 32 < kKeyLanes) per_warp[threadIdx.x / 32][channel_of(c)] = part;
  }
  __syncthreads();

  const __nv_bfloat16* out =
      trial.out + trial.problem.out_strides.offset(row.batch, row.token, row.head);
  float difference = 0;
  float norm = 0;
  for (int d = threadIdx.x; d < ak::kHeadDim; d += blockDim.x) {
    float expected = 0;
    for (unsigned warp = 0; warp * 32 < blockDim.x; ++warp) expected += per_warp[warp][d];
    const float miss = __bfloat162float(out[d]) - expected;
    difference += miss * miss;
    norm += expected * expected;
  }
  const float energy = ak::block_sum(sums.energy * share * share);
  return sqrtf(ak::block_sum(difference) / fmaxf(ak::block_sum(norm), energy));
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
