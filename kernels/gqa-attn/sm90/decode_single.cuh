#pragma once

// Decode of a single query. The work is split as in decode.cuh, but with only four rows and no
// diagonal, far fewer instructions come before the first load and after the last.

#include "decode.cuh"
#include "decode_single_accumulator.cuh"

namespace single {

using decode::kMostSplits;
using decode::Share;
using decode::Stage;

constexpr int kWarps = 8;   // knob: 4 8
constexpr int kStages = 2;  // knob: 1 2 3
static_assert(kWarps >= kHeads, "each head is merged by a warp of its own");

// One warp's walk through K or V.
class Stream {
 public:
  __device__ Stream(const __nv_bfloat16* tensor, const ak::Strides& strides, int first_key,
                    int key_stride)
      : from_(tensor + strides.offset(blockIdx.z, first_key + row(), blockIdx.y) + chunk() * 8),
        token_stride_(strides.token),
        step_stride_(key_stride * strides.token) {}

  // Makes one group of copies and moves on. `keys_left` counts from this step to the cache's end.
  __device__ void copy_step(Matrix<kStepKeys>& to, int keys_left) {
    if (keys_left >= kStepKeys) {
#pragma unroll
      for (int i = 0; i < kStepKeys; i += kRowsAtOnce) {
        copy_async(to.address(row() + i, chunk()), from_ + i * token_stride_);
      }
    } else if (keys_left > 0) {
#pragma unroll 1
      for (int i = 0; i < kStepKeys; i += kRowsAtOnce) {
        copy_async(to.address(row() + i, chunk()), from_ + i * token_stride_,
                   row() + i < keys_left);
      }
    }
    commit_copies();
    from_ += step_stride_;
  }

 private:
  static constexpr int kRowsAtOnce = 32 / kRowChunks;

  __device__ static int row() {
    return threadIdx.x % 32 / kRowChunks;
  }
  __device__ static int chunk() {
    return threadIdx.x % kRowChunks;
  }

  const __nv_bfloat16* from_;
  const long long token_stride_;
  const long long step_stride_;
};

// Where the blocks of a cluster put their parts of one head. A whole warp calls each method.
class Inbox {
 public:
  // The places of absent splits get empty parts, so that the merge has a fixed length.
  __device__ void open(int splits) {
    const int lane = threadIdx.x % 32;
    if (lane == 0) {
      arrived_.init(1);
      arrived_.arrive_expecting(splits * (decode::kShares + 1) * sizeof(float4));
      Barrier::publish();
    }
#pragma unroll 1
    for (int i = splits; i < kMostSplits; ++i) {
      parts_[i].sum[lane] = make_float4(0.0f, 0.0f, 0.0f, 0.0f);
      if (lane == 0) parts_[i].scale = make_float4(kNoLogit, 0.0f, 0.0f, 0.0f);
    }
  }

  __device__ void send(int owner, const Share& share) {
    const int lane = threadIdx.x % 32;
    Partial& part = parts_[blockIdx.x];
    send_to_block(owner, &part.sum[lane], share.sum, arrived_);
    if (lane == 0) {
      send_to_block(owner, &part.scale, make_float4(share.top, share.total, 0.0f, 0.0f), arrived_);
    }
  }

  __device__ Share receive() {
    arrived_.wait(0);
    return decode::merge<kMostSplits>(kMostSplits, [&](int i) { return &parts_[i]; });
  }

 private:
  Partial parts_[kMostSplits];
  Barrier arrived_;
};

struct Shared {
  union WarpMemory {
    Stage stages[kStages];
    Partial partials[kHeads];
  } warps[kWarps];
  Matrix<kHeads> q;
  Inbox inboxes[kHeads];
};

__host__ __device__ inline bool suits(const ak::Problem& problem) {
  return problem.q_len == 1 && ak::kGroup == kHeads && ak::kHeadDim == 128;
}

__host__ __device__ inline void plan(const ak::Problem& problem, const ak::Gpu& gpu,
                                     ak::Plan& plan) {
  const int splits = decode::count_splits(1LL * problem.batch * ak::kKvHeads, problem.kv_len, gpu);
  plan.launch<"single_query_attention">({
      .grid = {splits, ak::kKvHeads, problem.batch},
      .block = kWarps * 32,
      .shared_bytes = sizeof(Shared),
      .cluster = splits,
  });
}

// Makes one group of copies. Only the last warps have any, so the others start on K at once.
__device__ inline void copy_queries(const ak::Call& call, Matrix<kHeads>& to) {
  const unsigned index = kWarps * 32 - 1 - threadIdx.x;
  if (index < kHeads * kRowChunks) {
    const int row = index / kRowChunks;
    const int chunk = index % kRowChunks;
    const long long offset = call.q_strides.offset(blockIdx.z, 0, blockIdx.y * kHeads + row);
    copy_async(to.address(row, chunk), call.q + offset + chunk * 8);
  }
  commit_copies();
}

extern "C" __global__ void __launch_bounds__(kWarps * 32, 1)
    single_query_attention(const __grid_constant__ ak::Call call) {
  extern __shared__ __align__(128) uint8_t single_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(single_memory);
  const int warp = warp_index();
  const int splits = gridDim.x;
  const int split = blockIdx.x;
  Stage* const stages = shared.warps[warp].stages;

  // The warps of all splits take steps in turn, so that they stay near each other in memory.
  const int first_key = (split * kWarps + warp) * kStepKeys;
  const int key_stride = splits * kWarps * kStepKeys;
  int keys_left = call.kv_len - first_key;
  Stream keys(call.k, call.k_strides, first_key, key_stride);
  Stream values(call.v, call.v_strides, first_key, key_stride);
  copy_queries(call, shared.q);
#pragma unroll 1
  for (int stage = 0; stage < kStages; ++stage) {
    keys.copy_step(stages[stage].keys, keys_left - stage * key_stride);
    values.copy_step(stages[stage].values, keys_left - stage * key_stride);
  }

  // Warp h will merge head h, first within its block and then in the block that owns the head.
  // What that needs is prepared while the first loads are under way.
  const bool has_head = warp < kHeads;
  const int head = warp % kHeads;
  const int owner = min(head, splits - 1);
  Inbox& inbox = shared.inboxes[head];
  if (splits > 1) {
    if (has_head && split == owner) inbox.open(splits);
    cluster_arrive();
  }
  long long out_offset = call.out_strides.offset(blockIdx.z, 0, blockIdx.y * kHeads + head);
  pin(out_offset);
  wait_for_copies<2 * kStages>();
  __syncthreads();

  Accumulator accumulator(shared.q);
  int stage = 0;
#pragma unroll 1
  for (; keys_left > 0; keys_left -= key_stride) {
    const int keys_left_at_refill = keys_left - kStages * key_stride;
    wait_for_copies<2 * kStages - 1>();
    __syncwarp();
    accumulator.weigh(stages[stage].keys, keys_left);
    __syncwarp();
    keys.copy_step(stages[stage].keys, keys_left_at_refill);
    wait_for_copies<2 * kStages - 1>();
    __syncwarp();
    accumulator.add(stages[stage].values);
    __syncwarp();
    values.copy_step(stages[stage].values, keys_left_at_refill);
    stage = stage + 1 == kStages ? 0 : stage + 1;
  }
  accumulator.store(shared.warps[warp].partials);
  if (has_head && splits > 1) cluster_wait();  // After this, all inboxes are open.
  __syncthreads();
  if (!has_head) return;

  Share share =
      decode::merge<kWarps>(kWarps, [&](int i) { return &shared.warps[i].partials[head]; });
  if (splits > 1) {
    inbox.send(owner, share);
    if (split != owner) return;
    share = inbox.receive();
  }
  share.write(call.out + out_offset);
}

}  // namespace single
