// One query token. A cluster takes one KV head of one sequence, and each of its warps streams its
// own keys through its own ring. At the end, every block merges 16 channels of all warps' results.
#pragma once

#include "common.cuh"

namespace decode {

constexpr int kStages = 4;  // knob: 2 3 4 5 6

constexpr int kCluster = 8;
constexpr int kWarps = ak::kGroup;  // In the merge, a warp takes a head.
constexpr int kThreads = kWarps * 32;
constexpr int kSplits = kCluster * kWarps;
constexpr int kStepKeys = 16;
constexpr int kStrideKeys = kSplits * kStepKeys;  // From one step of a warp to its next.
constexpr int kSlices = ak::kHeadDim / 16;

constexpr int kRowBytes = ak::kHeadDim * 2;
constexpr int kTileBytes = kStepKeys * kRowBytes;
constexpr int kStageBytes = 2 * kTileBytes;  // K, then V.
constexpr int kRingBytes = kStages * kStageBytes;

// After the rings come float4 [split][head][lane of quad], float2 [split][head] and the barrier.
constexpr int kValuesAt = kWarps * kRingBytes;
constexpr int kStatsAt = kValuesAt + kSplits * ak::kGroup * 4 * 16;
constexpr int kBarrierAt = kStatsAt + kSplits * ak::kGroup * 8;
constexpr int kSharedBytes = kBarrierAt + 16;

__device__ __forceinline__ uint32_t swizzled(int row, int chunk) {
  return row * kRowBytes + (chunk ^ (row & 7)) * 16;
}

// Starts copying the rows from `first_key` on. Those past the last key become zeros.
__device__ __forceinline__ void fetch_tile(uint32_t tile, const __nv_bfloat16* rows,
                                           long long stride, int first_key, int kv_len) {
  const int chunk = threadIdx.x % 16;
  const int first_row = threadIdx.x / 16 % 2;
  const __nv_bfloat16* from = rows + (first_key + first_row) * stride + chunk * 8;
#pragma unroll
  for (int i = 0; i < kStepKeys; i += 2) {
    const int row = first_row + i;
    ptx::copy_or_zero(tile + swizzled(row, chunk), from, row < kv_len - first_key);
    from += 2 * stride;
  }
}

// Merges 16 channels of one head over all splits, and writes them to `out`.
__device__ __forceinline__ void merge(const unsigned char* shared, int head, __nv_bfloat16* out) {
  constexpr int kLaneSplits = kSplits / 8;
  const int lane = threadIdx.x % 32;
  float2 stats[kLaneSplits];  // Maximum and sum of weights.
  float4 values[kLaneSplits];
  float top = kNoMaximum;
#pragma unroll
  for (int i = 0; i < kLaneSplits; ++i) {
    const int row = (i * 8 + lane / 4) * ak::kGroup + head;
    stats[i] = reinterpret_cast<const float2*>(shared + kStatsAt)[row];
    values[i] = reinterpret_cast<const float4*>(shared + kValuesAt)[row * 4 + lane % 4];
    top = fmaxf(top, stats[i].x);
  }
#pragma unroll
  for (int lanes = 4; lanes < 32; lanes *= 2) top = fmaxf(top, __shfl_xor_sync(~0U, top, lanes));

  float sum = 0;
  float total[4] = {};
#pragma unroll
  for (int i = 0; i < kLaneSplits; ++i) {
    const float weight = ptx::ex2(stats[i].x - top);
    sum += weight * stats[i].y;
    total[0] += weight * values[i].x;
    total[1] += weight * values[i].y;
    total[2] += weight * values[i].z;
    total[3] += weight * values[i].w;
  }
#pragma unroll
  for (int lanes = 4; lanes < 32; lanes *= 2) {
    sum += __shfl_xor_sync(~0U, sum, lanes);
#pragma unroll
    for (int c = 0; c < 4; ++c) total[c] += __shfl_xor_sync(~0U, total[c], lanes);
  }
  if (lane < 4) {
    const float inverse = __fdividef(1.0f, sum);
    uint32_t* pairs = reinterpret_cast<uint32_t*>(out);
    pairs[lane] = ptx::pack(total[0] * inverse, total[1] * inverse);
    pairs[lane + 4] = ptx::pack(total[2] * inverse, total[3] * inverse);
  }
}

__device__ __forceinline__ void run(const ak::Call& call, unsigned char* shared) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int rank = blockIdx.x % kCluster;
  const int kv_head = blockIdx.x / kCluster % ak::kKvHeads;
  const int batch = blockIdx.x / (kCluster * ak::kKvHeads);
  const int split = rank * kWarps + warp;
  // Fragment rows 0 to 3 are the heads of the group, and rows 4 to 7 repeat them.
  const int head = lane / 4 % ak::kGroup;
  const int t = lane % 4;

  const uint32_t base = ptx::shared_address(shared);
  const uint32_t ring = base + warp * kRingBytes;
  const uint32_t barrier = base + kBarrierAt;
  if (threadIdx.x == 0) {
    ptx::mbarrier_init(barrier, 1);
    ptx::mbarrier_expect(barrier, kBarrierAt - kValuesAt);
    ptx::mbarrier_init_fence();
  }
  __syncwarp();
  ptx::cluster_arrive();

  uint32_t q[kSlices][2];
  const uint32_t* q_pairs = reinterpret_cast<const uint32_t*>(
      call.q + call.q_strides.offset(batch, 0, kv_head * ak::kGroup + head));
#pragma unroll
  for (int i = 0; i < kSlices; ++i) {
    q[i][0] = q_pairs[i * 8 + t];
    q[i][1] = q_pairs[i * 8 + 4 + t];
  }

  const __nv_bfloat16* k = call.k + call.k_strides.offset(batch, 0, kv_head);
  const __nv_bfloat16* v = call.v + call.v_strides.offset(batch, 0, kv_head);
  const auto fetch = [&](int stage, int first_key) {
    if (first_key < call.kv_len) {
      const uint32_t tile = ring + stage * kStageBytes;
      fetch_tile(tile, k, call.k_strides.token, first_key, call.kv_len);
      fetch_tile(tile + kTileBytes, v, call.v_strides.token, first_key, call.kv_len);
    }
    ptx::copy_commit();
  };
#pragma unroll 1
  for (int i = 0; i < kStages; ++i) fetch(i, split * kStepKeys + i * kStrideKeys);

  float o[2 * kSlices][4] = {};
  float top = kNoMaximum;
  float sum = 0;
  int stage = 0;
#pragma unroll 1
  for (int first_key = split * kStepKeys; first_key < call.kv_len; first_key += kStrideKeys) {
    ptx::copy_wait<kStages - 1>();
    __syncwarp();
    const uint32_t tile = ring + stage * kStageBytes;
    uint32_t keys[kSlices][4];
    uint32_t values[kSlices][4];
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      ptx::ldmatrix(keys[i], tile + swizzled(lane % 16, 2 * i + lane / 16));
    }
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      ptx::ldmatrix_trans(values[i], tile + kTileBytes + swizzled(lane % 16, 2 * i + lane / 16));
    }

    // Even and odd slices are summed apart, which halves the chains of dependent products.
    float dots[2][2][4] = {};
#pragma unroll
    for (int i = 0; i < kSlices; ++i) {
      ptx::mma_8_rows(dots[i % 2][0], q[i], keys[i][0], keys[i][2]);
      ptx::mma_8_rows(dots[i % 2][1], q[i], keys[i][1], keys[i][3]);
    }
    float s[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float dot = dots[0][i / 2][i % 2] + dots[1][i / 2][i % 2];
      s[i] = first_key + i / 2 * 8 + 2 * t + i % 2 < call.kv_len ? dot : -INFINITY;
    }

    const float peak = quad_max(fmaxf(fmaxf(s[0], s[1]), fmaxf(s[2], s[3])));
    const float new_top = fmaxf(top, peak * kScale);
    const float decay = ptx::ex2(top - new_top);
    top = new_top;
#pragma unroll
    for (int i = 0; i < 4; ++i) s[i] = ptx::ex2(fmaf(s[i], kScale, -top));
    sum = sum * decay + ((s[0] + s[1]) + (s[2] + s[3]));
    const uint32_t p[2] = {ptx::pack(s[0], s[1]), ptx::pack(s[2], s[3])};
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i) {
      o[i][0] *= decay;
      o[i][1] *= decay;
      ptx::mma_8_rows(o[i], p, values[i / 2][i % 2 * 2], values[i / 2][i % 2 * 2 + 1]);
    }

    __syncwarp();
    fetch(stage, first_key + kStages * kStrideKeys);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
  sum = quad_sum(sum);

  // Slice r goes to block r. The halves of a warp hold the same rows, and share the sending.
  ptx::cluster_wait();
  const int upper = lane / 16;
  const int row = split * ak::kGroup + head;
  ptx::send(upper * 4 + t, base + kStatsAt + row * 8, barrier, make_float2(top, sum));
#pragma unroll
  for (int i = 0; i < kSlices; i += 2) {
    float4 slice = make_float4(o[2 * i][0], o[2 * i][1], o[2 * i + 1][0], o[2 * i + 1][1]);
    const float4 odd =
        make_float4(o[2 * i + 2][0], o[2 * i + 2][1], o[2 * i + 3][0], o[2 * i + 3][1]);
    if (upper) slice = odd;
    ptx::send(i + upper, base + kValuesAt + (row * 4 + t) * 16, barrier, slice);
  }

  __nv_bfloat16* out =
      call.out + call.out_strides.offset(batch, 0, kv_head * ak::kGroup + warp) + rank * 16;
  ptx::mbarrier_wait_cluster(barrier, 0);
  merge(shared, warp, out);
}

}  // namespace decode
