// One query per sequence. A cluster takes one KV head, and its warps take chunks of keys in turn,
// each through a ring of its own. Partial results merge within a block, then across the cluster.
#pragma once

#include "common.cuh"

namespace decode {

constexpr int kWarps = 8;   // knob: 4 6 8
constexpr int kStages = 2;  // knob: 2 3

constexpr int kSplits = 8;  // Blocks in a cluster.
constexpr int kThreads = kWarps * 32;
constexpr int kChunkKeys = 16;
constexpr int kChunkBytes = kChunkKeys * kRowBytes;
constexpr int kStageBytes = 2 * kChunkBytes;  // K, then V.
constexpr int kKeyStride = kSplits * kWarps * kChunkKeys;
constexpr int kRowVectors = ak::kHeadDim / 4;
constexpr int kPaddedVectors = kRowVectors + 2;
constexpr int kOwnedVectors = ak::kGroup * kRowVectors / kSplits;  // Output that a block finishes.

// A "stats" pair is a partial result's maximum and its sum of weights.
struct Shared {
  unsigned char ring[kWarps][kStages * kStageBytes];
  unsigned char q[kWarps][ak::kGroup * kRowBytes];
  float4 warp_sums[kWarps * ak::kGroup * kPaddedVectors];
  float4 inbox_sums[kSplits * kOwnedVectors];
  float2 warp_stats[kWarps * ak::kGroup];
  float2 inbox_stats[kSplits];
  unsigned long long inbox_barrier;
};

constexpr int kSharedBytes = sizeof(Shared);
constexpr int kInboxBytes = kSplits * (kOwnedVectors * 16 + 8);

struct Partial {
  float4 sum;
  float top;
  float weight;
};

template <int kCount>
__device__ __forceinline__ Partial merge(const float4* sums, int sum_stride, const float2* stats,
                                         int stats_stride) {
  Partial all = {make_float4(0.f, 0.f, 0.f, 0.f), kNoMaximum, 0.f};
#pragma unroll
  for (int i = 0; i < kCount; ++i) all.top = fmaxf(all.top, stats[i * stats_stride].x);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float2 stat = stats[i * stats_stride];
    const float4 sum = sums[i * sum_stride];
    const float factor = fast_exp2(stat.x - all.top);
    all.weight += factor * stat.y;
    all.sum.x += factor * sum.x;
    all.sum.y += factor * sum.y;
    all.sum.z += factor * sum.z;
    all.sum.w += factor * sum.w;
  }
  return all;
}

// A 16x8x16 product whose rows 8 to 15 are zero.
__device__ __forceinline__ void mma(float (&d)[4], uint32_t a_low, uint32_t a_high, uint32_t b_low,
                                    uint32_t b_high) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a_low), "r"(0U), "r"(a_high), "r"(0U), "r"(b_low), "r"(b_high));
}

__device__ __forceinline__ uint32_t address_in_block(const void* pointer, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

// Sends vector `slot` of this block's partial result to the block that finishes it.
__device__ __forceinline__ void send(Shared& shared, const Partial& partial, int split, int owner,
                                     int slot) {
  const uint32_t barrier = address_in_block(&shared.inbox_barrier, owner);
  const uint32_t sum_at = address_in_block(&shared.inbox_sums[split * kOwnedVectors + slot], owner);
  const uint32_t stats_at = address_in_block(&shared.inbox_stats[split], owner);
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
      "[%0], {%1, %2, %3, %4}, [%5];" ::"r"(sum_at),
      "r"(__float_as_uint(partial.sum.x)), "r"(__float_as_uint(partial.sum.y)),
      "r"(__float_as_uint(partial.sum.z)), "r"(__float_as_uint(partial.sum.w)), "r"(barrier)
      : "memory");
  if (slot == 0) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 "
        "[%0], {%1, %2}, [%3];" ::"r"(stats_at),
        "r"(__float_as_uint(partial.top)), "r"(__float_as_uint(partial.weight)), "r"(barrier)
        : "memory");
  }
}

__device__ __forceinline__ void await_inbox(uint32_t barrier) {
  uint32_t ready;
  do {
    asm volatile(
        "{\n"
        ".reg .pred done;\n"
        "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%1], %2;\n"
        "selp.u32 %0, 1, 0, done;\n"
        "}\n"
        : "=r"(ready)
        : "r"(barrier), "r"(0U)
        : "memory");
  } while (!ready);
}

// Starts the copy of a chunk of K or V. Rows past the last key become zeros.
__device__ __forceinline__ void fetch_rows(uint32_t to, const __nv_bfloat16* from, long long stride,
                                           int first_key, int kv_len, int lane) {
#pragma unroll
  for (int i = 0; i < kChunkKeys / 2; ++i) {
    const int row = 2 * i + lane / 16;
    const int key = first_key + row;
    copy_async_or_zero(to + swizzled(row, lane % 16), from + min(key, kv_len - 1) * stride,
                       key < kv_len);
  }
}

__device__ __forceinline__ void run(const ak::Call& call, Shared& shared) {
  const int thread = threadIdx.x;
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int split = blockIdx.x % kSplits;
  const int kv_head = blockIdx.x / kSplits % ak::kKvHeads;
  const int batch = blockIdx.x / (kSplits * ak::kKvHeads);
  const int first_head = kv_head * ak::kGroup;
  const int kv_len = call.kv_len;

  const uint32_t inbox_barrier = shared_address(&shared.inbox_barrier);
  if (thread == 0) {
    barrier_init(inbox_barrier, 1);
    barrier_expect(inbox_barrier, kInboxBytes);
    barrier_init_fence();
  }
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");

  const int copy_channel = lane % 16 * 8;
  const __nv_bfloat16* k = call.k + call.k_strides.offset(batch, 0, kv_head) + copy_channel;
  const __nv_bfloat16* v = call.v + call.v_strides.offset(batch, 0, kv_head) + copy_channel;
  const uint32_t ring = shared_address(shared.ring[warp]);
  const auto fetch = [&](int slot, int key) {
    if (key < kv_len) {
      const uint32_t to = ring + slot * kStageBytes;
      fetch_rows(to, k, call.k_strides.token, key, kv_len, lane);
      fetch_rows(to + kChunkBytes, v, call.v_strides.token, key, kv_len, lane);
    }
    commit_copies();
  };

  // Q travels with the first chunk.
  const uint32_t q_rows = shared_address(shared.q[warp]);
#pragma unroll
  for (int i = 0; i < ak::kGroup / 2; ++i) {
    const int row = 2 * i + lane / 16;
    copy_async(q_rows + swizzled(row, lane % 16),
               call.q + call.q_strides.offset(batch, 0, first_head + row) + copy_channel);
  }
  const int start_key = (split * kWarps + warp) * kChunkKeys;
#pragma unroll
  for (int i = 0; i < kStages; ++i) fetch(i, start_key + i * kKeyStride);

  // From here on every block's inbox is ready.
  asm volatile("barrier.cluster.wait;" ::: "memory");

  // Fragment rows 0 to 3 are the heads, and rows 4 to 7 repeat them.
  await_copies<kStages - 1>();
  uint32_t q[4][4];
#pragma unroll
  for (int i = 0; i < 4; ++i) load_matrices(q[i], q_rows + swizzled(lane % 4, 4 * i + lane / 8));

  float sum[16][4] = {};
  float top = kNoMaximum;
  float weight = 0;
  int stage = 0;
#pragma unroll 1
  for (int first_key = start_key; first_key < kv_len; first_key += kKeyStride) {
    await_copies<kStages - 1>();
    const uint32_t k_rows = ring + stage * kStageBytes;
    const uint32_t v_rows = k_rows + kChunkBytes;

    float score[2][4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        uint32_t b[4];
        load_matrices(b, k_rows + swizzled(8 * n + lane % 8, 4 * i + lane / 8));
        mma(score[n], q[i][0], q[i][1], b[0], b[1]);
        mma(score[n], q[i][2], q[i][3], b[2], b[3]);
      }
    }
    uint32_t values[8][4];
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      load_matrices_transposed(values[n], v_rows + swizzled(lane % 16, 2 * n + lane / 16));
    }

    float p[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int key = first_key + i / 2 * 8 + lane % 4 * 2 + i % 2;
      p[i] = key < kv_len ? score[i / 2][i % 2] : -INFINITY;
    }
    const float chunk_top = quad_max(fmaxf(fmaxf(p[0], p[1]), fmaxf(p[2], p[3])));
    const float new_top = fmaxf(top, chunk_top * kLogitScale);
    const float decay = fast_exp2(top - new_top);
    top = new_top;
#pragma unroll
    for (int i = 0; i < 4; ++i) p[i] = fast_exp2(fmaf(p[i], kLogitScale, -top));
    weight = weight * decay + ((p[0] + p[1]) + (p[2] + p[3]));

    const uint32_t p_low = pack_bf16(p[0], p[1]);
    const uint32_t p_high = pack_bf16(p[2], p[3]);
#pragma unroll
    for (int n = 0; n < 16; ++n) {
      sum[n][0] *= decay;
      sum[n][1] *= decay;
      mma(sum[n], p_low, p_high, values[n / 2][n % 2 * 2], values[n / 2][n % 2 * 2 + 1]);
    }

    __syncwarp();
    fetch(stage, first_key + kStages * kKeyStride);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }

  weight = quad_sum(weight);
  if (lane / 4 < ak::kGroup) {
    const int row = warp * ak::kGroup + lane / 4;
    float2* pairs = reinterpret_cast<float2*>(&shared.warp_sums[row * kPaddedVectors]);
#pragma unroll
    for (int n = 0; n < 16; ++n) pairs[4 * n + lane % 4] = make_float2(sum[n][0], sum[n][1]);
    if (lane % 4 == 0) shared.warp_stats[row] = make_float2(top, weight);
  }
  __syncthreads();

  // Warp h merges head h.
  if (warp < ak::kGroup) {
    const Partial partial =
        merge<kWarps>(&shared.warp_sums[warp * kPaddedVectors + lane], ak::kGroup * kPaddedVectors,
                      &shared.warp_stats[warp], ak::kGroup);
    send(shared, partial, split, thread / kOwnedVectors, thread % kOwnedVectors);
  }
  __syncwarp();

  if (thread < kOwnedVectors) {
    const int owned = split * kOwnedVectors + thread;
    __nv_bfloat16* out = call.out +
                         call.out_strides.offset(batch, 0, first_head + owned / kRowVectors) +
                         owned % kRowVectors * 4;
    await_inbox(inbox_barrier);
    const Partial all =
        merge<kSplits>(&shared.inbox_sums[thread], kOwnedVectors, shared.inbox_stats, 1);
    const float inverse = __fdividef(1.f, all.weight);
    *reinterpret_cast<uint2*>(out) =
        make_uint2(pack_bf16(all.sum.x * inverse, all.sum.y * inverse),
                   pack_bf16(all.sum.z * inverse, all.sum.w * inverse));
  }
}

}  // namespace decode
