// Many queries per sequence. A persistent block takes tiles of 32 tokens times the 4 heads of a
// group, and walks each tile's keys from the diagonal down to key 0. One thread claims tiles and
// issues the loads; two warpgroups of 64 rows take turns on the tensor cores. A step multiplies Q
// with one block of K and the previous step's weights with their block of V, also across tiles.
#pragma once

#include "common.cuh"

namespace prefill {

constexpr int kSectionMiB = 16;  // knob: 8 16 32

constexpr int kThreads = 384;
constexpr int kConsumerWarps = 8;
constexpr int kWarpTokens = 16 / ak::kGroup;
constexpr int kTileTokens = kConsumerWarps * kWarpTokens;
constexpr int kBlockKeys = 128;
constexpr int kPanelChannels = 64;
constexpr int kPanelBytes = 128 * 2 * kPanelChannels;
constexpr int kWarpPanelBytes = kPanelBytes / kConsumerWarps;
constexpr int kSlotBytes = 2 * kPanelBytes;
// How far, in powers of two, a logit may exceed the maximum in use.
constexpr float kMaxLag = 8.0f;

// Shared memory: the slots of the three rings, the staged output, barriers and the current tile.
constexpr int kRingSlots = 6;
constexpr int kOutAt = kRingSlots * kSlotBytes;
constexpr int kBarriersAt = kOutAt + kSlotBytes;
constexpr int kTileAt = kBarriersAt + kRingSlots * 16;
constexpr int kSharedBytes = kTileAt + 16 + 1024;  // With room to align.

constexpr int kQMap = 0;
constexpr int kKMap = 1;
constexpr int kVMap = 2;
constexpr int kOutMap = 3;

// Slots with a full and an empty barrier each. `n` counts the loads since the block began.
template <int kFirstSlot, int kStages>
struct Ring {
  uint32_t base;

  DEVICE uint32_t slot(uint32_t n) const { return kFirstSlot + n % kStages; }
  DEVICE uint32_t parity(uint32_t n) const { return n / kStages % 2; }
  DEVICE uint32_t data(uint32_t n) const { return base + slot(n) * kSlotBytes; }
  DEVICE uint32_t full(uint32_t n) const { return base + kBarriersAt + slot(n) * 16; }
  DEVICE uint32_t empty(uint32_t n) const { return full(n) + 8; }
  // The lower half of a wgmma descriptor: the address and the distance between the panels.
  DEVICE uint32_t descriptor(uint32_t n) const {
    return ((data(n) & 0x3FFFF) >> 4) | ((kPanelBytes / 16) << 16);
  }

  DEVICE void wait_full(uint32_t n) const { mbarrier_wait(full(n), parity(n)); }
  DEVICE void wait_empty(uint32_t n) const { mbarrier_wait(empty(n), parity(n) ^ 1); }
  DEVICE void release(uint32_t n, int lane) const { mbarrier_arrive_if(empty(n), lane == 0); }

  DEVICE void load(uint32_t n, const ak::TensorMap* map, int head, int token, int batch) const {
    mbarrier_expect(full(n), kSlotBytes);
    tma_load(data(n), map, full(n), 0, head, token, batch);
    tma_load(data(n) + kPanelBytes, map, full(n), kPanelChannels, head, token, batch);
  }
};

using QRing = Ring<0, 1>;
using KRing = Ring<1, 2>;
using VRing = Ring<3, 3>;

struct Tile {
  int token;
  int kv_head;
  int batch;
  int blocks;  // Of keys. Zero says that no tile is left.
};

DEVICE void write_tile(uint32_t base, const Tile& tile) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "r"(base + kTileAt), "r"(tile.token), "r"(tile.kv_head), "r"(tile.batch),
                 "r"(tile.blocks)
               : "memory");
}

DEVICE Tile read_tile(uint32_t base) {
  Tile tile;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(tile.token), "=r"(tile.kv_head), "=r"(tile.batch), "=r"(tile.blocks)
               : "r"(base + kTileAt)
               : "memory");
  tile.blocks = __shfl_sync(~0U, tile.blocks, 0);  // Shows the compiler that loops are uniform.
  return tile;
}

// Tiles are ordered in sections of a few KV heads, and within a section the longest come first.
DEVICE Tile tile_at(const ak::Call& call, uint32_t index) {
  const uint32_t token_tiles = call.args[1];
  const uint32_t section_heads = call.args[2];  // A power of two.
  const uint32_t row = index >> (__ffs(call.args[2]) - 1);
  const uint32_t section = row / token_tiles;
  const uint32_t stream = section * section_heads + (index & (section_heads - 1));
  Tile tile;
  tile.token = (token_tiles - 1 - (row - section * token_tiles)) * kTileTokens;
  tile.kv_head = stream % ak::kKvHeads;
  tile.batch = stream / ak::kKvHeads;
  const int keys = min(tile.token + kTileTokens, call.q_len) + call.kv_len - call.q_len;
  tile.blocks = (keys + kBlockKeys - 1) / kBlockKeys;
  return tile;
}

DEVICE void produce(const ak::Call& call, const ak::TensorMaps& maps, uint32_t base) {
  const QRing q_ring{base};
  const KRing k_ring{base};
  const VRing v_ring{base};
  const uint32_t tiles = call.args[0];
  uint32_t taken = 0;
  uint32_t step = 0;
  int v_head = 0, v_key = 0, v_batch = 0;  // V follows one step behind K.

  uint32_t index = blockIdx.x;
  while (index < tiles) {
    const Tile tile = tile_at(call, index);
    q_ring.wait_empty(taken);
    write_tile(base, tile);
    q_ring.load(taken, &maps.map[kQMap], tile.kv_head * ak::kGroup, tile.token, tile.batch);
    ++taken;

#pragma unroll 1
    for (int key = (tile.blocks - 1) * kBlockKeys; key >= 0; key -= kBlockKeys) {
      k_ring.wait_empty(step);
      k_ring.load(step, &maps.map[kKMap], tile.kv_head, key, tile.batch);
      if (step > 0) {
        v_ring.wait_empty(step - 1);
        v_ring.load(step - 1, &maps.map[kVMap], v_head, v_key, v_batch);
      }
      v_head = tile.kv_head;
      v_key = key;
      v_batch = tile.batch;
      ++step;
    }
    // Each tile counts once, so the last one wraps the counter to zero.
    index = gridDim.x + atomicInc(call.counters, tiles - 1);
  }

  v_ring.wait_empty(step - 1);
  v_ring.load(step - 1, &maps.map[kVMap], v_head, v_key, v_batch);
  q_ring.wait_empty(taken);
  write_tile(base, Tile{0, 0, 0, 0});
  mbarrier_arrive_if(q_ring.full(taken), true);
}

// A thread of the two warpgroups. Element i of `o` or of the scores is in the thread's row
// i / 2 % 2, and in column i / 4 * 8 + lane % 4 * 2 + i % 2.
struct Consumer {
  uint32_t base;
  int warp;
  int lane;
  int key_offset;  // kv_len - q_len
  const ak::TensorMap* out_map;

  uint32_t taken;
  uint32_t step;
  uint32_t q[8][4];
  uint32_t p[8][4];
  float o[64];
  float top[2];
  float weights[2];

  DEVICE void wait_turn() const {
    asm volatile("bar.sync %0, 256;" : : "r"(1 + warp / 4) : "memory");
  }

  DEVICE void pass_turn() const {
    asm volatile("bar.arrive %0, 256;" : : "r"(2 - warp / 4) : "memory");
  }

  // This lane's offset, within a warp's 16 rows of a panel, for the matrices of 16 channels.
  DEVICE uint32_t matrix_offset(int sixteen) const {
    return (lane & 15) * 128 + ((2 * sixteen + (lane >> 4)) ^ (lane & 7)) * 16;
  }

  // Receives the next tile and moves its queries into registers.
  DEVICE Tile take_tile() {
    const QRing ring{base};
    ring.wait_full(taken);
    const Tile tile = read_tile(base);
    const uint32_t rows = ring.data(taken) + warp * kWarpPanelBytes;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      load_matrices(q[i], rows + i / 4 * kPanelBytes + matrix_offset(i % 4));
    }
    fence_async_proxy();
    __syncwarp();
    ring.release(taken, lane);
    ++taken;
    return tile;
  }

  DEVICE void start_scores(float (&s)[64], uint32_t keys) {
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      wgmma<0>(s, q[i], keys + (i / 4 * kPanelBytes + i % 4 * 32) / 16, i > 0);
    }
    wgmma_commit();
  }

  DEVICE void start_output(uint32_t values) {
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 8; ++i) wgmma<1>(o, p[i], values + i * 2048 / 16, true);
    wgmma_commit();
  }

  DEVICE void mask(float (&s)[64], const Tile& tile, int block) const {
    const int token = tile.token + warp * kWarpTokens + (lane >> 4);
    const int last = token + key_offset - block * kBlockKeys - (lane & 3) * 2;
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      // The thread's second row is two tokens later.
      if (i / 4 * 8 + i % 2 - i / 2 % 2 * 2 > last) s[i] = -INFINITY;
    }
  }

  // Turns scores into weights. `decay` is the factor for the output so far, nearly always 1.
  DEVICE void softmax(float (&s)[64], float (&decay)[2]) {
    float high[4];
#pragma unroll
    for (int i = 0; i < 64; ++i) high[i % 4] = i < 4 ? s[i] : fmaxf(high[i % 4], s[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float block_top = quad_max(fmaxf(high[2 * row], high[2 * row + 1])) * kScale;
      const float new_top = block_top > top[row] + kMaxLag ? block_top : top[row];
      decay[row] = fast_exp2(top[row] - new_top);
      top[row] = new_top;
    }
    float sums[4];
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      s[i] = fast_exp2(fmaf(s[i], kScale, -top[i / 2 % 2]));
      sums[i % 4] = i < 4 ? s[i] : sums[i % 4] + s[i];
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      weights[row] = fmaf(weights[row], decay[row], sums[2 * row] + sums[2 * row + 1]);
    }
  }

  DEVICE void pack_weights(const float (&s)[64]) {
#pragma unroll
    for (int i = 0; i < 32; ++i) p[i / 4][i % 4] = pack_bf16(s[2 * i], s[2 * i + 1]);
  }

  DEVICE void reset_softmax() {
    top[0] = top[1] = kNoMaximum;
    weights[0] = weights[1] = 0;
  }

  DEVICE void reset_output() {
#pragma unroll
    for (int i = 0; i < 64; ++i) o[i] = 0;
  }

  // Each warp stages and stores its own rows. The map drops those past the last query.
  DEVICE void store_output(const Tile& tile, const float (&totals)[2]) {
    const float inverse[2] = {__fdividef(1.0f, quad_sum(totals[0])),
                              __fdividef(1.0f, quad_sum(totals[1]))};
    const uint32_t staged = base + kOutAt + warp * 2 * kWarpPanelBytes;
    tma_store_wait();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      uint32_t pairs[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        pairs[j] =
            pack_bf16(o[8 * i + 2 * j] * inverse[j % 2], o[8 * i + 2 * j + 1] * inverse[j % 2]);
      }
      store_matrices(staged + i / 4 * kWarpPanelBytes + matrix_offset(i % 4), pairs);
    }
    fence_async_proxy();
    __syncwarp();
    if (lane == 0) {
      const int head = tile.kv_head * ak::kGroup;
      const int token = tile.token + warp * kWarpTokens;
      tma_store(out_map, staged, 0, head, token, tile.batch);
      tma_store(out_map, staged + kWarpPanelBytes, kPanelChannels, head, token, tile.batch);
      tma_store_commit();
    }
    __syncwarp();
  }

  // The block's first step has no earlier weights to multiply with V.
  DEVICE void first_step(const Tile& tile) {
    const KRing k_ring{base};
    float s[64];
    float decay[2];
    k_ring.wait_full(0);
    wait_turn();
    pin(q);
    start_scores(s, k_ring.descriptor(0));
    pass_turn();
    wgmma_wait<0>();
    pin(s);
    k_ring.release(0, lane);
    reset_softmax();
    mask(s, tile, tile.blocks - 1);
    softmax(s, decay);
    pack_weights(s);
    reset_output();
    step = 1;
  }

  // With kNewTile, the pending weights are the last of `previous`, which this step completes.
  template <bool kMasked, bool kNewTile>
  DEVICE void next_step(const Tile& tile, int block, const Tile& previous) {
    const KRing k_ring{base};
    const VRing v_ring{base};
    const uint32_t keys = k_ring.descriptor(step);
    const uint32_t values = v_ring.descriptor(step - 1);
    float s[64];
    float decay[2];
    pin(p);
    pin(o);
    k_ring.wait_full(step);
    v_ring.wait_full(step - 1);
    wait_turn();
    start_scores(s, keys);
    start_output(values);
    pass_turn();

    wgmma_wait<1>();
    pin(s);
    k_ring.release(step, lane);
    const float totals[2] = {weights[0], weights[1]};
    if constexpr (kNewTile) reset_softmax();
    if constexpr (kMasked) mask(s, tile, block);
    softmax(s, decay);
    pin(s);

    wgmma_wait<0>();
    pin(o);
    pin(s);
    v_ring.release(step - 1, lane);
    pack_weights(s);
    if constexpr (kNewTile) {
      store_output(previous, totals);
      reset_output();
    } else if (__any_sync(~0U, fminf(decay[0], decay[1]) < 1.0f)) {
#pragma unroll
      for (int i = 0; i < 64; ++i) o[i] *= decay[i / 2 % 2];
    }
    ++step;
  }

  // The block's last step has no further scores.
  DEVICE void last_step(const Tile& tile) {
    const VRing v_ring{base};
    v_ring.wait_full(step - 1);
    if (warp < 4) wait_turn();  // Matches the second warpgroup's last pass.
    pin(p);
    pin(o);
    start_output(v_ring.descriptor(step - 1));
    wgmma_wait<0>();
    pin(o);
    store_output(tile, weights);
    tma_store_wait();
  }

  DEVICE void consume() {
    taken = 0;
    if (warp >= 4) pass_turn();
    Tile tile = take_tile();
    first_step(tile);
    while (true) {
      // The diagonal crosses a tile's highest block, and at most one more.
      int block = tile.blocks - 2;
      if (block >= 0 && (block + 1) * kBlockKeys - 1 > tile.token + key_offset) {
        next_step<true, false>(tile, block, tile);
        --block;
      }
#pragma unroll 1
      for (; block >= 0; --block) next_step<false, false>(tile, block, tile);

      const Tile next = take_tile();
      if (next.blocks == 0) break;
      next_step<true, true>(next, next.blocks - 1, tile);
      tile = next;
    }
    last_step(tile);
  }
};

DEVICE void run(const ak::Call& call, const ak::TensorMaps& maps, unsigned char* shared) {
  const uint32_t base = (shared_address(shared) + 1023) & ~1023U;
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);

  if (threadIdx.x == 0) {
#pragma unroll
    for (int slot = 0; slot < kRingSlots; ++slot) {
      mbarrier_init(base + kBarriersAt + slot * 16, 1);
      mbarrier_init(base + kBarriersAt + slot * 16 + 8, kConsumerWarps);
    }
    fence_mbarrier_init();
    fence_async_proxy();
  }
  __syncthreads();

  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 0) produce(call, maps, base);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    Consumer consumer;
    consumer.base = base;
    consumer.warp = warp - 4;
    consumer.lane = threadIdx.x % 32;
    consumer.key_offset = call.kv_len - call.q_len;
    consumer.out_map = &maps.map[kOutMap];
    consumer.consume();
  }
}

}  // namespace prefill
