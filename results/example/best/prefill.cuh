// Many query tokens. A persistent block works through tiles of 32 tokens times the 4 heads of a
// group, walking the keys from the diagonal down. One thread loads with TMA. Two warpgroups of 64
// rows take turns on the tensor cores, so that the softmax of one hides behind the other's products.
#pragma once

#include "common.cuh"

namespace prefill {

constexpr int kThreads = 384;
constexpr int kConsumerWarps = 8;
constexpr int kWarpTokens = 16 / ak::kGroup;
constexpr int kTileTokens = kConsumerWarps * kWarpTokens;
constexpr int kBlockKeys = 128;
constexpr int kStages = 2;
constexpr float kMaxLag = 8.0f;  // How far, in powers of two, a weight may exceed 1.

// A buffer holds 128 rows of Q, K, V or the output, as two panels.
constexpr int kPanelChannels = 64;
constexpr int kPanelRowBytes = kPanelChannels * 2;
constexpr int kPanelBytes = 128 * kPanelRowBytes;
constexpr int kBufferBytes = 2 * kPanelBytes;
constexpr int kBarriersAt = (2 + 2 * kStages) * kBufferBytes;
constexpr int kSharedBytes = kBarriersAt + 128 + 1024;  // With room to align.

constexpr int kQMap = 0, kKMap = 1, kVMap = 2, kOutMap = 3;

// ---- The split of the work ----

struct Tile {
  int batch;
  int kv_head;
  int first_token;
  int key_blocks;
};

__host__ __device__ inline int tile_count(const ak::Problem& problem) {
  return ak::ceil_div(problem.q_len, kTileTokens) * problem.batch * ak::kKvHeads;
}

// Tiles are numbered longest first, and dealt to the blocks back and forth.
__device__ __forceinline__ int tile_index(int turn) {
  return turn * gridDim.x + ((turn & 1) ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
}

__device__ __forceinline__ Tile tile_at(const ak::Call& call, uint32_t index) {
  const uint32_t run = index / ak::kKvHeads;
  const int from_end = run / static_cast<uint32_t>(call.batch);
  Tile tile;
  tile.batch = run - from_end * call.batch;
  tile.kv_head = index % ak::kKvHeads;
  tile.first_token = (ak::ceil_div(call.q_len, kTileTokens) - 1 - from_end) * kTileTokens;
  const int keys = min(tile.first_token + kTileTokens, call.q_len) + call.kv_len - call.q_len;
  tile.key_blocks = ak::ceil_div(keys, kBlockKeys);
  return tile;
}

// ---- Shared memory ----

// Buffers with a full and an empty barrier each. `n` counts the loads since the launch.
template <int kSlots>
struct Ring {
  uint32_t buffers;
  uint32_t barriers;

  __device__ __forceinline__ uint32_t buffer(uint32_t n) const {
    return buffers + n % kSlots * kBufferBytes;
  }
  __device__ __forceinline__ uint32_t full(uint32_t n) const { return barriers + n % kSlots * 16; }
  __device__ __forceinline__ uint32_t empty(uint32_t n) const { return full(n) + 8; }

  __device__ __forceinline__ void init() const {
#pragma unroll
    for (int n = 0; n < kSlots; ++n) {
      ptx::mbarrier_init(full(n), 1);
      ptx::mbarrier_init(empty(n), kConsumerWarps);
    }
  }

  __device__ __forceinline__ void load(uint32_t n, const ak::TensorMap* map, int head, int token,
                                       int batch) const {
    ptx::mbarrier_wait(empty(n), (n / kSlots & 1) ^ 1);
    ptx::mbarrier_expect(full(n), kBufferBytes);
    ptx::tma_load(buffer(n), map, full(n), 0, head, token, batch);
    ptx::tma_load(buffer(n) + kPanelBytes, map, full(n), kPanelChannels, head, token, batch);
  }

  __device__ __forceinline__ void wait(uint32_t n) const {
    ptx::mbarrier_wait(full(n), n / kSlots & 1);
  }
  __device__ __forceinline__ void release(uint32_t n) const { ptx::mbarrier_arrive_warp(empty(n)); }
};

struct Buffers {
  Ring<1> q;
  Ring<kStages> k;
  Ring<kStages> v;
  uint32_t out;
};

__device__ __forceinline__ Buffers lay_out(const unsigned char* shared) {
  const uint32_t base = (ptx::shared_address(shared) + 1023) & ~1023U;
  const uint32_t barriers = base + kBarriersAt;
  Buffers buffers;
  buffers.q = {base, barriers};
  buffers.k = {base + kBufferBytes, barriers + 16};
  buffers.v = {base + (1 + kStages) * kBufferBytes, barriers + (1 + kStages) * 16};
  buffers.out = base + (1 + 2 * kStages) * kBufferBytes;
  return buffers;
}

// ---- Loading ----

// V runs one block behind K, which is the order in which they are used.
__device__ __forceinline__ void produce(const ak::Call& call, const ak::TensorMaps& maps,
                                        const Buffers& buffers) {
  const int tiles = tile_count(call);
  uint32_t n = 0;
  int v_head = 0, v_key = 0, v_batch = 0;
#pragma unroll 1
  for (int turn = 0; tile_index(turn) < tiles; ++turn) {
    const Tile tile = tile_at(call, tile_index(turn));
    buffers.q.load(turn, &maps.map[kQMap], tile.kv_head * ak::kGroup, tile.first_token, tile.batch);
#pragma unroll 1
    for (int key = (tile.key_blocks - 1) * kBlockKeys; key >= 0; key -= kBlockKeys) {
      buffers.k.load(n, &maps.map[kKMap], tile.kv_head, key, tile.batch);
      if (n > 0) buffers.v.load(n - 1, &maps.map[kVMap], v_head, v_key, v_batch);
      v_head = tile.kv_head;
      v_key = key;
      v_batch = tile.batch;
      ++n;
    }
  }
  buffers.v.load(n - 1, &maps.map[kVMap], v_head, v_key, v_batch);
}

// ---- Computing ----

// A step scores one block of keys and applies the weights of the step before it.
enum class Step {
  kOpening,  // The first of the launch: there are no weights yet.
  kNewTile,  // The first of a later tile: the weights finish the tile before.
  kMasked,   // The second of a tile whose diagonal crosses two blocks.
  kPlain,
};

// A thread holds parts of two rows. Element i of `o` or of the scores is in row i / 2 % 2, and in
// column i / 4 * 8 + lane % 4 * 2 + i % 2.
struct Consumer {
  Buffers buffers;
  const ak::TensorMap* out_map;
  int warp;
  int lane;
  uint32_t steps;
  uint32_t q[8][4];
  uint32_t p[8][4];
  float o[64];
  float top[2];
  float sum[2];

  __device__ __forceinline__ void wait_turn() const {
    ptx::named_sync<kConsumerWarps * 32>(1 + warp / 4);
  }
  __device__ __forceinline__ void pass_turn() const {
    ptx::named_arrive<kConsumerWarps * 32>(2 - warp / 4);
  }

  // This lane's address in a buffer, for ldmatrix or stmatrix on 16 channels of the warp's rows.
  __device__ __forceinline__ uint32_t slice_offset(int slice) const {
    const int chunk = slice % 4 * 2 + (lane >> 4);
    return slice / 4 * kPanelBytes + (warp * 16 + (lane & 15)) * kPanelRowBytes +
           (chunk ^ (lane & 7)) * 16;
  }

  __device__ __forceinline__ void clear_output() {
#pragma unroll
    for (int i = 0; i < 64; ++i) o[i] = 0;
  }

  __device__ __forceinline__ void start_scores(float (&s)[64]) {
    const uint32_t start = (buffers.k.buffer(steps) & 0x3FFFF) / 16;
    ptx::pin(s);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      ptx::wgmma<0, kPanelBytes>(s, q[i], start + (i / 4 * kPanelBytes + i % 4 * 32) / 16, i > 0);
    }
    ptx::wgmma_commit();
  }

  __device__ __forceinline__ void start_output() {
    const uint32_t start = (buffers.v.buffer(steps - 1) & 0x3FFFF) / 16;
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      ptx::wgmma<1, kPanelBytes>(o, p[i], start + i * 2048 / 16, 1);
    }
    ptx::wgmma_commit();
  }

  // `diagonal` is the last column that the tile's first token sees.
  __device__ __forceinline__ void mask(float (&s)[64], int diagonal) const {
    const int limit = diagonal + warp * kWarpTokens + (lane >> 4) - (lane & 3) * 2;
#pragma unroll
    for (int i = 0; i < 64; ++i) {
      // The second row is two tokens after the first.
      if (i / 4 * 8 + i % 2 - i / 2 % 2 * 2 > limit) s[i] = -INFINITY;
    }
  }

  // Turns scores into weights. A row's maximum moves only when it lags too far, and `decay` is what
  // its output must then be multiplied by.
  __device__ __forceinline__ void softmax(float (&s)[64], float (&decay)[2]) {
    float peaks[4] = {s[0], s[1], s[2], s[3]};
#pragma unroll
    for (int i = 4; i < 64; ++i) peaks[i % 4] = fmaxf(peaks[i % 4], s[i]);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float peak = quad_max(fmaxf(peaks[2 * r], peaks[2 * r + 1])) * kScale;
      const float old_top = top[r];
      const float new_top = peak > old_top + kMaxLag ? peak : old_top;
      decay[r] = ptx::ex2(old_top - new_top);
      top[r] = new_top;
      sum[r] *= decay[r];
    }
#pragma unroll
    for (int i = 0; i < 64; ++i) s[i] = ptx::ex2(fmaf(s[i], kScale, -top[i / 2 % 2]));
#pragma unroll
    for (int i = 0; i < 64; ++i) sum[i / 2 % 2] += s[i];
    ptx::pin(sum);
  }

  // Normalises the warp's rows and stores them. TMA drops the rows past the last token.
  __device__ __forceinline__ void store(const Tile& tile, const float (&row_sums)[2]) {
    const float inverse[2] = {__fdividef(1.0f, quad_sum(row_sums[0])),
                              __fdividef(1.0f, quad_sum(row_sums[1]))};
    if (lane == 0) ptx::tma_store_wait();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      uint32_t pairs[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        pairs[j] =
            ptx::pack(o[8 * i + 2 * j] * inverse[j % 2], o[8 * i + 2 * j + 1] * inverse[j % 2]);
      }
      ptx::stmatrix(buffers.out + slice_offset(i), pairs);
    }
    ptx::async_proxy_fence();
    __syncwarp();
    if (lane == 0) {
      const uint32_t rows = buffers.out + warp * 16 * kPanelRowBytes;
      const int head = tile.kv_head * ak::kGroup;
      const int token = tile.first_token + warp * kWarpTokens;
      ptx::tma_store(out_map, rows, 0, head, token, tile.batch);
      ptx::tma_store(out_map, rows + kPanelBytes, kPanelChannels, head, token, tile.batch);
      ptx::tma_store_commit();
    }
    __syncwarp();
  }

  // `weighted` is the tile that the pending weights belong to. `turn` and `diagonal` describe the
  // tile and the block that are scored.
  template <Step kStep>
  __device__ __forceinline__ void step(const Tile& weighted, int turn, int diagonal) {
    constexpr bool kStartsTile = kStep == Step::kOpening || kStep == Step::kNewTile;
    constexpr bool kHasWeights = kStep != Step::kOpening;
    const float old_sums[2] = {sum[0], sum[1]};
    if constexpr (kStartsTile) {
      buffers.q.wait(turn);
#pragma unroll
      for (int i = 0; i < 8; ++i) ptx::ldmatrix(q[i], buffers.q.buffer(turn) + slice_offset(i));
      top[0] = top[1] = kNoMaximum;
      sum[0] = sum[1] = 0;
    }
    buffers.k.wait(steps);
    if constexpr (kHasWeights) {
      buffers.v.wait(steps - 1);
      ptx::pin(o);
    }

    float s[64];
    wait_turn();
    start_scores(s);
    if constexpr (kHasWeights) start_output();
    pass_turn();

    ptx::wgmma_wait<(kHasWeights ? 1 : 0)>();
    ptx::pin(s);
    buffers.k.release(steps);
    // The product has consumed Q's registers, so no read of its buffer is still queued.
    if constexpr (kStartsTile) buffers.q.release(turn);
    if constexpr (kStep != Step::kPlain) mask(s, diagonal);
    float decay[2];
    softmax(s, decay);

    if constexpr (kHasWeights) {
      ptx::wgmma_wait<0>();
      ptx::pin(o);
      buffers.v.release(steps - 1);
    }
#pragma unroll
    for (int i = 0; i < 32; ++i) p[i / 4][i % 4] = ptx::pack(s[2 * i], s[2 * i + 1]);

    if constexpr (kStartsTile) {
      if constexpr (kHasWeights) store(weighted, old_sums);
      clear_output();
    } else if (__any_sync(~0U, decay[0] != 1.0f || decay[1] != 1.0f)) {
#pragma unroll
      for (int i = 0; i < 64; ++i) o[i] *= decay[i / 2 % 2];
    }
    ++steps;
  }

  // Applies the last weights of the launch.
  __device__ __forceinline__ void finish(const Tile& tile) {
    if (warp < 4) wait_turn();  // Takes up the other warpgroup's last pass.
    buffers.v.wait(steps - 1);
    ptx::pin(o);
    start_output();
    ptx::wgmma_wait<0>();
    ptx::pin(o);
    store(tile, sum);
    if (lane == 0) ptx::tma_store_wait();
  }
};

// The last column of a block of keys that the tile's first token sees.
__device__ __forceinline__ int diagonal_in(const ak::Call& call, const Tile& tile, int block) {
  return tile.first_token + call.kv_len - call.q_len - block * kBlockKeys;
}

__device__ __forceinline__ void consume(const ak::Call& call, const ak::TensorMaps& maps,
                                        const Buffers& buffers, int warp) {
  Consumer consumer;
  consumer.buffers = buffers;
  consumer.out_map = &maps.map[kOutMap];
  consumer.warp = warp;
  consumer.lane = threadIdx.x % 32;
  consumer.steps = 0;
  consumer.sum[0] = consumer.sum[1] = 0;
  if (warp >= 4) consumer.pass_turn();  // The first warpgroup begins.

  Tile tile = tile_at(call, tile_index(0));
  consumer.step<Step::kOpening>(tile, 0, diagonal_in(call, tile, tile.key_blocks - 1));
  int turn = 0;
#pragma unroll 1
  while (true) {
    int block = tile.key_blocks - 2;
    if (block >= 0 && diagonal_in(call, tile, block) < kBlockKeys - 1) {
      consumer.step<Step::kMasked>(tile, turn, diagonal_in(call, tile, block));
      --block;
    }
#pragma unroll 1
    for (; block >= 0; --block) consumer.step<Step::kPlain>(tile, turn, 0);

    ++turn;
    if (tile_index(turn) >= tile_count(call)) break;
    const Tile next = tile_at(call, tile_index(turn));
    consumer.step<Step::kNewTile>(tile, turn, diagonal_in(call, next, next.key_blocks - 1));
    tile = next;
  }
  consumer.finish(tile);
}

__device__ __forceinline__ void run(const ak::Call& call, const ak::TensorMaps& maps,
                                    unsigned char* shared) {
  const Buffers buffers = lay_out(shared);
  // The shuffle tells the compiler that the value is the same across the warp.
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);
  if (threadIdx.x == 0) {
#pragma unroll
    for (int i = kQMap; i <= kOutMap; ++i) ptx::prefetch_map(&maps.map[i]);
    buffers.q.init();
    buffers.k.init();
    buffers.v.init();
    ptx::mbarrier_init_fence();
  }
  __syncthreads();

  if (warp < 4) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x == 0) produce(call, maps, buffers);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    consume(call, maps, buffers, warp - 4);
  }
}

}  // namespace prefill
