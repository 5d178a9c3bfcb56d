// One query per sequence. A cluster takes one KV head; each of its warps streams its own keys
// through its own ring. At the end every warp sends 16 channels of its partial result to each block
// of the cluster, which merges and stores them.
#pragma once

#include "common.cuh"

namespace decode {

constexpr int kWarps = 4;   // knob: 4 8
constexpr int kStages = 4;  // knob: 2 3 4 6

constexpr int kCluster = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kPartials = kCluster * kWarps;
constexpr int kChunkKeys = 16;
constexpr int kRoundKeys = kPartials * kChunkKeys;
constexpr int kRowBytes = 2 * ak::kHeadDim;
constexpr int kChunkBytes = kChunkKeys * kRowBytes;
constexpr int kStageBytes = 2 * kChunkBytes;  // K, then V.

// Shared memory: the rings, float4 sums[head][partial][4], float2 stats[head][partial], a barrier.
constexpr int kSumsAt = kWarps * kStages * kStageBytes;
constexpr int kStatsAt = kSumsAt + ak::kGroup * kPartials * 64;
constexpr int kBarrierAt = kStatsAt + ak::kGroup * kPartials * 8;
constexpr int kSharedBytes = kBarrierAt + 16;

// The offset of a row's 16-byte piece.
DEVICE uint32_t swizzled(int row, int piece) { return row * kRowBytes + (piece ^ (row & 7)) * 16; }

// Starts to copy a chunk of K or V. Rows past the last key become zeros.
DEVICE void fetch_chunk(uint32_t to, const __nv_bfloat16* rows, long long stride, int first_key,
                        int kv_len, int lane) {
  const __nv_bfloat16* from = rows + (first_key + lane / 16) * stride + lane % 16 * 8;
#pragma unroll
  for (int i = 0; i < kChunkKeys / 2; ++i) {
    const int row = 2 * i + lane / 16;
    copy_or_zero(to + swizzled(row, lane % 16), from, first_key + row < kv_len);
    from += 2 * stride;
  }
}

// A warp merges this block's 16 channels of one head.
DEVICE void merge(const unsigned char* shared, int head, int lane, __nv_bfloat16* out) {
  const float4* sums = reinterpret_cast<const float4*>(shared + kSumsAt) + head * kPartials * 4;
  const float2* stats = reinterpret_cast<const float2*>(shared + kStatsAt) + head * kPartials;

  float2 stat[kWarps];
  float4 part[kWarps];
  float top = kNoMaximum;
#pragma unroll
  for (int i = 0; i < kWarps; ++i) {
    stat[i] = stats[i * 8 + lane / 4];
    part[i] = sums[i * 32 + lane];
    top = fmaxf(top, stat[i].x);
  }
#pragma unroll
  for (int lanes = 4; lanes < 32; lanes *= 2) top = fmaxf(top, __shfl_xor_sync(~0U, top, lanes));

  float total[5] = {};  // Four channels, and the sum of the weights.
#pragma unroll
  for (int i = 0; i < kWarps; ++i) {
    const float decay = fast_exp2(stat[i].x - top);
    total[0] += decay * part[i].x;
    total[1] += decay * part[i].y;
    total[2] += decay * part[i].z;
    total[3] += decay * part[i].w;
    total[4] += decay * stat[i].y;
  }
#pragma unroll
  for (int lanes = 4; lanes < 32; lanes *= 2) {
#pragma unroll
    for (int i = 0; i < 5; ++i) total[i] += __shfl_xor_sync(~0U, total[i], lanes);
  }

  if (lane < 4) {
    const float inverse = __fdividef(1.0f, total[4]);
    uint32_t* pairs = reinterpret_cast<uint32_t*>(out);
    pairs[lane] = pack_bf16(total[0] * inverse, total[1] * inverse);
    pairs[lane + 4] = pack_bf16(total[2] * inverse, total[3] * inverse);
  }
}

DEVICE void run(const ak::Call& call, unsigned char* shared) {
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int rank = blockIdx.x % kCluster;
  const int kv_head = blockIdx.x / kCluster % ak::kKvHeads;
  const int batch = blockIdx.x / (kCluster * ak::kKvHeads);
  const int partial = rank * kWarps + warp;
  const int head = lane / 4 % ak::kGroup;  // Rows 4 to 7 of a fragment repeat rows 0 to 3.
  const int quad_lane = lane % 4;
  const int kv_len = call.kv_len;
  const uint32_t base = shared_address(shared);
  const uint32_t ring = base + warp * kStages * kStageBytes;

  if (threadIdx.x == 0) {
    mbarrier_init(base + kBarrierAt, 1);
    mbarrier_expect(base + kBarrierAt, kBarrierAt - kSumsAt);
    fence_mbarrier_init();
  }
  __syncwarp();
  cluster_arrive();

  const uint32_t* q_pairs = reinterpret_cast<const uint32_t*>(
      call.q + call.q_strides.offset(batch, 0, kv_head * ak::kGroup + head));
  uint32_t q[16];
#pragma unroll
  for (int i = 0; i < 16; ++i) q[i] = q_pairs[4 * i + quad_lane];

  const __nv_bfloat16* k = call.k + call.k_strides.offset(batch, 0, kv_head);
  const __nv_bfloat16* v = call.v + call.v_strides.offset(batch, 0, kv_head);
  const auto fetch = [&](uint32_t slot, int first_key) {
    if (first_key < kv_len) {
      fetch_chunk(slot, k, call.k_strides.token, first_key, kv_len, lane);
      fetch_chunk(slot + kChunkBytes, v, call.v_strides.token, first_key, kv_len, lane);
    }
    copy_commit();
  };
#pragma unroll 1
  for (int i = 0; i < kStages; ++i) {
    fetch(ring + i * kStageBytes, partial * kChunkKeys + i * kRoundKeys);
  }

  float o[16][4] = {};
  float top = kNoMaximum;
  float weights = 0;
  int stage = 0;
#pragma unroll 1
  for (int first_key = partial * kChunkKeys; first_key < kv_len; first_key += kRoundKeys) {
    const uint32_t slot = ring + stage * kStageBytes;
    stage = stage + 1 == kStages ? 0 : stage + 1;
    copy_wait<kStages - 1>();
    __syncwarp();

    // Even and odd steps have their own sums, which halves the chain of dependent products.
    float s[2][2][4] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      uint32_t keys[4];
      load_matrices(keys, slot + swizzled(lane % 8 + lane / 16 * 8, 2 * i + lane / 8 % 2));
      mma_upper_rows(s[i % 2][0], q[2 * i], q[2 * i + 1], keys[0], keys[1]);
      mma_upper_rows(s[i % 2][1], q[2 * i], q[2 * i + 1], keys[2], keys[3]);
    }
    uint32_t values[8][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      load_matrices_transposed(values[i],
                               slot + kChunkBytes + swizzled(lane % 16, 2 * i + lane / 16));
    }

    float p[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = first_key + i / 2 * 8 + 2 * quad_lane + i % 2;
      p[i] = key < kv_len ? s[0][i / 2][i % 2] + s[1][i / 2][i % 2] : -INFINITY;
    }
    const float chunk_top = quad_max(fmaxf(fmaxf(p[0], p[1]), fmaxf(p[2], p[3])));
    const float new_top = fmaxf(top, chunk_top * kScale);
    const float decay = fast_exp2(top - new_top);
    top = new_top;
#pragma unroll
    for (int i = 0; i < 4; ++i) p[i] = fast_exp2(fmaf(p[i], kScale, -top));
    weights = weights * decay + (p[0] + p[1]) + (p[2] + p[3]);
    const uint32_t p_low = pack_bf16(p[0], p[1]);
    const uint32_t p_high = pack_bf16(p[2], p[3]);

#pragma unroll
    for (int i = 0; i < 16; ++i) {
      o[i][0] *= decay;
      o[i][1] *= decay;
      mma_upper_rows(o[i], p_low, p_high, values[i / 2][i % 2 * 2], values[i / 2][i % 2 * 2 + 1]);
    }
    __syncwarp();
    fetch(slot, first_key + kStages * kRoundKeys);
  }
  weights = quad_sum(weights);

  cluster_wait();  // Every block has started and set up its barrier.
  const int entry = head * kPartials + partial;
  const uint32_t stats_block = address_in_block(base, lane / 16 * 4 + quad_lane);
  send2(stats_block + kStatsAt + entry * 8, stats_block + kBarrierAt, top, weights);
  if (lane < 4 * ak::kGroup) {
#pragma unroll
    for (int to = 0; to < kCluster; ++to) {
      const uint32_t block = address_in_block(base, to);
      send4(block + kSumsAt + entry * 64 + quad_lane * 16, block + kBarrierAt, o[2 * to][0],
            o[2 * to][1], o[2 * to + 1][0], o[2 * to + 1][1]);
    }
  }
  __syncwarp();

  if (warp >= ak::kGroup) return;
  __nv_bfloat16* out =
      call.out + call.out_strides.offset(batch, 0, kv_head * ak::kGroup + warp) + rank * 16;
  mbarrier_wait_cluster(base + kBarrierAt, 0);
  merge(shared, warp, lane, out);
}

}  // namespace decode
