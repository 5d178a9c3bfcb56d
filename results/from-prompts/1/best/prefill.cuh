// Persistent blocks. A tile is 32 tokens times the 4 heads of a group. One thread loads K and V
// with TMA, and two warpgroups of 64 rows take turns on the tensor cores. A step multiplies the
// scores of one block of keys and the values of the block before, also across tiles.
#pragma once

#include "common.cuh"
#include "wgmma.cuh"

namespace prefill {

constexpr int kStages = 3;  // knob: 2 3

constexpr int kThreads = 384;
constexpr int kConsumerWarps = 8;
constexpr int kWarpRows = 16;
constexpr int kWarpTokens = kWarpRows / ak::kGroup;
constexpr int kTileTokens = kConsumerWarps * kWarpTokens;
constexpr int kBlockKeys = 128;
constexpr int kPanelChannels = 64;
constexpr float kMaximumLag = 8.f;  // In powers of two.

// Shared memory: the K ring, the V ring, each warp's staging rows for Q and output, the barriers.
constexpr int kSlotBytes = kBlockKeys * kRowBytes;
constexpr int kStagingBytes = kWarpRows * kRowBytes;
constexpr int kStagingAt = 2 * kStages * kSlotBytes;
constexpr int kBarriersAt = kStagingAt + kConsumerWarps * kStagingBytes;
constexpr int kSharedBytes = kBarriersAt + 2 * kStages * 16 + 1024;

// A position in ring 0 (K) or ring 1 (V).
template <int kRing>
struct Ring {
  uint32_t base;
  uint32_t stage;
  uint32_t phase;

  __device__ __forceinline__ uint32_t slot() const {
    return base + (kRing * kStages + stage) * kSlotBytes;
  }
  __device__ __forceinline__ uint32_t full() const {
    return base + kBarriersAt + (kRing * kStages + stage) * 16;
  }
  __device__ __forceinline__ uint32_t empty() const { return full() + 8; }
  __device__ __forceinline__ void advance() {
    const bool wraps = stage == kStages - 1;
    stage = wraps ? 0 : stage + 1;
    phase ^= wraps ? 1U : 0U;
  }
  __device__ __forceinline__ void await_full() const { barrier_wait(full(), phase); }
  __device__ __forceinline__ void release() {
    barrier_arrive_warp(empty());
    advance();
  }
};

struct Tile {
  int stream;  // batch * kKvHeads + KV head
  int first_token;
  int blocks;  // Of keys. Zero when the work has run out.

  __device__ __forceinline__ int batch() const { return stream / ak::kKvHeads; }
  __device__ __forceinline__ int kv_head() const { return stream % ak::kKvHeads; }
};

// Tiles are dealt longest first, back and forth over the blocks, which evens out the work.
__device__ __forceinline__ Tile tile_at(const ak::Call& call, int pass) {
  const unsigned index = pass * gridDim.x + ((pass & 1) ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  const unsigned streams = call.batch * ak::kKvHeads;
  const int position =
      ak::ceil_div(call.q_len, kTileTokens) - 1 - static_cast<int>(index / streams);
  const int first_token = position * kTileTokens;
  const int keys = min(first_token + kTileTokens, call.q_len) + call.kv_len - call.q_len;
  return {static_cast<int>(index % streams), first_token,
          position < 0 ? 0 : ak::ceil_div(keys, kBlockKeys)};
}

template <int kRing>
__device__ __forceinline__ void load_block(Ring<kRing>& ring, const ak::TensorMaps& maps,
                                           const Tile& tile, int block) {
  barrier_wait(ring.empty(), ring.phase ^ 1);
  barrier_expect(ring.full(), kSlotBytes);
#pragma unroll
  for (int panel = 0; panel < 2; ++panel) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(ring.slot() + panel * wgmma::kPanelBytes),
        "l"(reinterpret_cast<uint64_t>(&maps.map[kRing])), "r"(ring.full()),
        "r"(panel * kPanelChannels), "r"(block * kBlockKeys), "r"(tile.kv_head()),
        "r"(tile.batch())
        : "memory");
  }
  ring.advance();
}

__device__ __forceinline__ void produce(const ak::Call& call, const ak::TensorMaps& maps,
                                        uint32_t base) {
  Ring<0> k = {base, 0, 0};
  Ring<1> v = {base, 0, 0};
#pragma unroll 1
  for (int pass = 0;; ++pass) {
    const Tile tile = tile_at(call, pass);
    if (tile.blocks == 0) break;
#pragma unroll 1
    for (int block = 0; block < tile.blocks; ++block) {
      load_block(k, maps, tile, block);
      load_block(v, maps, tile, block);
    }
  }
}

// Opaque, so that addresses needed once per tile are not kept in registers over the main loop.
__device__ __forceinline__ int fresh_lane() {
  int lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane & 31;
}

// A thread's share of a warp's 16 rows: rows lane / 4 and lane / 4 + 8. Row r is head r % 4 of the
// warp's token r / 4.
struct Consumer {
  uint32_t q[8][4];
  uint32_t p[8][4];
  float out[64];
  float top[2];
  float weight[2];
  float decay[2];
  Ring<0> k;
  Ring<1> v;
  uint32_t staging;
  int warp;

  __device__ __forceinline__ void take_turn() const {
    asm volatile("bar.sync %0, 256;" ::"r"(1 + warp / 4) : "memory");
  }

  __device__ __forceinline__ void give_turn() const {
    asm volatile("bar.arrive %0, 256;" ::"r"(2 - warp / 4) : "memory");
  }

  // Starts copying a tile's queries to the staging rows. Rows past the last token repeat it.
  __device__ __forceinline__ void fetch_queries(const ak::Call& call, const Tile& tile) const {
    if (tile.blocks == 0) return;
    const int lane = fresh_lane();
    const __nv_bfloat16* from =
        call.q + call.q_strides.offset(tile.batch(), 0, tile.kv_head() * ak::kGroup + lane / 16) +
        lane % 16 * 8;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int token = min(tile.first_token + warp * kWarpTokens + i / 2, call.q_len - 1);
      copy_async(staging + swizzled(2 * i + lane / 16, lane % 16),
                 from + call.q_strides.offset(0, token, i % 2 * 2));
    }
    commit_copies();
  }

  // Moves the fetched queries to registers, and starts a new softmax.
  __device__ __forceinline__ void begin_tile() {
    const int lane = fresh_lane();
    await_copies<0>();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      load_matrices(q[i], staging + swizzled(lane % 16, 2 * i + lane / 16));
    }
    __syncwarp();
    top[0] = top[1] = kNoMaximum;
    weight[0] = weight[1] = 0.f;
  }

  // The last key that the thread's first row sees, counted from its first column of the block.
  __device__ __forceinline__ int last_visible(const ak::Call& call, const Tile& tile,
                                              int block) const {
    const int lane = fresh_lane();
    const int token = tile.first_token + warp * kWarpTokens + lane / 16;
    return token + call.kv_len - call.q_len - block * kBlockKeys - lane % 4 * 2;
  }

  // Turns scores into weights in place, against a maximum that may lag.
  template <bool kMasked>
  __device__ __forceinline__ void softmax(float (&s)[64], int visible) {
    if constexpr (kMasked) {
#pragma unroll
      for (int i = 0; i < 64; ++i) {
        // The second row is two tokens later.
        s[i] = i / 4 * 8 + i % 2 - (i & 2) > visible ? -INFINITY : s[i];
      }
    }
    float high[4] = {s[0], s[1], s[2], s[3]};
#pragma unroll
    for (int i = 4; i < 64; ++i) high[i % 4] = fmaxf(high[i % 4], s[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float block_top = quad_max(fmaxf(high[2 * row], high[2 * row + 1])) * kLogitScale;
      const float new_top = block_top > top[row] + kMaximumLag ? block_top : top[row];
      decay[row] = fast_exp2(top[row] - new_top);
      top[row] = new_top;
      weight[row] *= decay[row];
    }
#pragma unroll
    for (int i = 0; i < 64; ++i) s[i] = fast_exp2(fmaf(s[i], kLogitScale, -top[i / 2 % 2]));
#pragma unroll
    for (int i = 0; i < 64; ++i) weight[i / 2 % 2] += s[i];
  }

  // Computes the weights of the next block and, if kValues, applies those of the block before.
  template <bool kMasked, bool kValues>
  __device__ __forceinline__ void step(int visible) {
    float s[64];
    k.await_full();
    if constexpr (kValues) {
      v.await_full();
      wgmma::pin(out);
    }
    take_turn();
    wgmma::start_product<false>(s, q, k.slot());
    if constexpr (kValues) wgmma::start_product<true>(out, p, v.slot());
    give_turn();

    wgmma::await_products<(kValues ? 1 : 0)>();
    wgmma::pin(s);
    k.release();
    softmax<kMasked>(s, visible);

    if constexpr (kValues) {
      wgmma::pin(s);
      wgmma::await_products<0>();
      wgmma::pin(out);
      v.release();
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) p[i / 4][i % 4] = pack_bf16(s[2 * i], s[2 * i + 1]);
  }

  __device__ __forceinline__ void rescale() {
    if (__any_sync(~0U, fminf(decay[0], decay[1]) < 1.f)) {
#pragma unroll
      for (int i = 0; i < 64; ++i) out[i] *= decay[i / 2 % 2];
    }
  }

  __device__ __forceinline__ void apply_last_block() {
    v.await_full();
    wgmma::pin(out);
    wgmma::start_product<true>(out, p, v.slot());
    wgmma::await_products<0>();
    wgmma::pin(out);
  }

  // Normalises the output and writes whole rows, by way of the staging rows.
  __device__ __forceinline__ void store(const ak::Call& call, const Tile& tile, float first_weight,
                                        float second_weight) const {
    const int lane = fresh_lane();
    const float inverse[2] = {__fdividef(1.f, quad_sum(first_weight)),
                              __fdividef(1.f, quad_sum(second_weight))};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      uint32_t pairs[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        pairs[j] = pack_bf16(out[8 * i + 2 * j] * inverse[j % 2],
                             out[8 * i + 2 * j + 1] * inverse[j % 2]);
      }
      store_matrices(staging + swizzled(lane % 16, 2 * i + lane / 16), pairs);
    }
    __syncwarp();

    uint4 chunks[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      chunks[i] = load_chunk(staging + swizzled(2 * i + lane / 16, lane % 16));
    }
    const int first_token = tile.first_token + warp * kWarpTokens;
    const int head = tile.kv_head() * ak::kGroup + lane / 16;
    __nv_bfloat16* to =
        call.out + call.out_strides.offset(tile.batch(), first_token, head) + lane % 16 * 8;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (first_token + i / 2 < call.q_len) {
        *reinterpret_cast<uint4*>(to + call.out_strides.offset(0, i / 2, i % 2 * 2)) = chunks[i];
      }
    }
    __syncwarp();
  }
};

__device__ __forceinline__ void consume(const ak::Call& call, uint32_t base, int warp) {
  Consumer self;
  self.k = Ring<0>{base, 0, 0};
  self.v = Ring<1>{base, 0, 0};
  self.staging = base + kStagingAt + warp * kStagingBytes;
  self.warp = warp;

  Tile tile = tile_at(call, 0);
  self.fetch_queries(call, tile);
  if (warp >= 4) self.give_turn();  // The first warpgroup begins.
  self.begin_tile();
  self.step<true, false>(self.last_visible(call, tile, 0));

  // Each pass starts with the weights of its tile's first block in hand.
#pragma unroll 1
  for (int pass = 1;; ++pass) {
    const Tile next = tile_at(call, pass);
    self.fetch_queries(call, next);
#pragma unroll
    for (int i = 0; i < 64; ++i) self.out[i] = 0.f;

    const int unmasked = (tile.first_token + call.kv_len - call.q_len + 1) / kBlockKeys;
    int block = 1;
#pragma unroll 1
    for (; block < unmasked; ++block) {
      self.step<false, true>(0);
      self.rescale();
    }
#pragma unroll 1
    for (; block < tile.blocks; ++block) {
      self.step<true, true>(self.last_visible(call, tile, block));
      self.rescale();
    }
    if (next.blocks == 0) break;

    const float first_weight = self.weight[0];
    const float second_weight = self.weight[1];
    self.begin_tile();
    self.step<true, true>(self.last_visible(call, next, 0));
    self.store(call, tile, first_weight, second_weight);
    tile = next;
  }

  if (warp < 4) self.take_turn();  // Matches the second warpgroup's last arrival.
  self.apply_last_block();
  self.store(call, tile, self.weight[0], self.weight[1]);
}

// `base` is the block's shared memory, aligned to 1,024 bytes.
__device__ __forceinline__ void run(const ak::Call& call, const ak::TensorMaps& maps,
                                    uint32_t base) {
  if (threadIdx.x == 0) {
#pragma unroll
    for (int slot = 0; slot < 2 * kStages; ++slot) {
      barrier_init(base + kBarriersAt + slot * 16, 1);
      barrier_init(base + kBarriersAt + slot * 16 + 8, kConsumerWarps);
    }
    barrier_init_fence();
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
  __syncthreads();

  // The shuffle tells the compiler that this is uniform within a warp.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 0) produce(call, maps, base);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    consume(call, base, (warp - 4) & 7);
  }
}

}  // namespace prefill
