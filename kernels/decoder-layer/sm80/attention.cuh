#pragma once

// A block takes one KV head of one sequence, or a share of its cached keys, and each warp streams
// its own through shared memory. The new token is a part of its own, made in registers, so nothing
// waits for the append. Of the blocks that share a head, the last to finish merges them all.

#include "dynamic_shared.cuh"
#include "heads.cuh"
#include "softmax.cuh"

namespace attention {

constexpr int kWarps = 8;            // knob: 2 4 8
constexpr int kBlockKilobytes = 64;  // knob: 32 64 96
constexpr int kMostSplits = 16;      // knob: 8 16 32
// In rounds, each of which is a step of every warp. Splitting costs a trip through global memory,
// so a block takes this many alone, and of more, a split takes at least that many.
constexpr int kMostUnsplitRounds = 4;        // knob: 2 4 8
constexpr int kLeastRounds = 2;              // knob: 1 2 4
constexpr int kBlocksPerMultiprocessor = 2;  // knob: 1 2 3
// Of the caches' first slots, which a short sequence has its keys in.
constexpr int kPrefetchedKilobytes = 2048;  // knob: 0 2048 8192

constexpr int kThreads = 32 * kWarps;
constexpr int kRoundKeys = kWarps * kStepKeys;
constexpr int kKeyBytes = ak::kHeadDim * kElementBytes;

struct Stage {
  KeyRows keys;
  KeyRows values;
};

constexpr int kStages = ak::ceil_div(kBlockKilobytes * 1024, kWarps * sizeof(Stage));

struct Shared {
  union WarpMemory {
    Stage stages[kStages];
    Part parts[ak::kGroup];
  } warps[kWarps];
  QueryRows queries;
  Part new_token[ak::kGroup];
  bool is_last;
};

__host__ __device__ inline int splits_for(int keys, int most) {
  if (keys <= kMostUnsplitRounds * kRoundKeys || most < 1) return 1;
  const int useful = ak::ceil_div(keys, kLeastRounds * kRoundKeys);
  return useful < most ? useful : most;
}

__host__ __device__ inline void plan(const ak::Problem& problem, const ak::Gpu& gpu,
                                     ak::Plan& plan) {
  const int heads = problem.batch * problem.kv_heads;
  const int room = kBlocksPerMultiprocessor * gpu.multiprocessors / heads;
  const int splits = splits_for(problem.capacity, room < kMostSplits ? room : kMostSplits);
  const int affordable = kPrefetchedKilobytes * 1024 / (2 * heads * kKeyBytes);
  const int prefetched = affordable < problem.capacity ? affordable : problem.capacity;
  plan.scratch_bytes = sizeof(float) * problem.batch * projected_width(problem) +
                       sizeof(Part) * heads * ak::kGroup * splits;
  plan.launch<"attend">({.grid = {problem.kv_heads, problem.batch, splits},
                         .block = kThreads,
                         .shared_bytes = sizeof(Shared),
                         .dependent = true,
                         .args = {prefetched / splits}});
}

// Where the block's head starts in a cache.
__device__ inline long long cache_start(const ak::Call& call) {
  return (1LL * blockIdx.y * call.kv_heads + blockIdx.x) * call.capacity * ak::kHeadDim;
}

// A layer's weights push all else out of the L2 cache. This reads no value, so it need not wait.
__device__ inline void prefetch(const ak::Call& call) {
  ptx::prefetch_l2(call.position);
  ptx::prefetch_l2(call.first_keys + blockIdx.y);
  if (blockIdx.x + blockIdx.z == 0) {
    ptx::prefetch_l2_bulk(call.cos + blockIdx.y * ak::kHeadDim, kKeyBytes);
    ptx::prefetch_l2_bulk(call.sin + blockIdx.y * ak::kHeadDim, kKeyBytes);
    if (ak::kQkNorm) ptx::prefetch_l2_bulk(call.q_norm, kKeyBytes);
    if (ak::kQkNorm) ptx::prefetch_l2_bulk(call.k_norm, kKeyBytes);
  }
  const int slots = call.args[0];
  if (slots == 0) return;
  const long long start = cache_start(call) + blockIdx.z * slots * ak::kHeadDim;
  ptx::prefetch_l2_bulk(call.k_cache + start, slots * kKeyBytes);
  ptx::prefetch_l2_bulk(call.v_cache + start, slots * kKeyBytes);
}

// The cached keys that a warp takes. The warps of all splits take steps in turn.
class KeyStream {
 public:
  __device__ KeyStream(const ak::Call& call, long long start, int count, int splits)
      : keys_(call.k_cache + start),
        values_(call.v_cache + start),
        count_(count),
        first_((blockIdx.z * kWarps + threadIdx.x / 32) * kStepKeys),
        stride_(splits * kRoundKeys) {}

  // How many keys there are from this step's first on.
  __device__ int left_at(int step) const { return count_ - first_ - step * stride_; }

  // One group of copies, which may be empty. Slots past the end become zeros.
  __device__ void request(Stage& stage, int step) const {
    constexpr int kChunks = ak::kHeadDim / 8;
    const int chunk = threadIdx.x % kChunks;
    if (left_at(step) > 0) {
#pragma unroll
      for (int top = 0; top < kStepKeys; top += 32 / kChunks) {
        const int row = top + threadIdx.x % 32 / kChunks;
        const int at = (first_ + step * stride_ + row) * ak::kHeadDim + 8 * chunk;
        ptx::cp_async_zfill(stage.keys.address(row, chunk), keys_ + at, row < left_at(step));
        ptx::cp_async_zfill(stage.values.address(row, chunk), values_ + at, row < left_at(step));
      }
    }
    ptx::cp_async_commit_group();
  }

 private:
  const Element* const keys_;
  const Element* const values_;
  const int count_;
  const int first_;
  const int stride_;
};

// The new token as the projection left it. A warp has the key, the value and its share of the
// group's queries.
struct NewToken {
  __device__ explicit NewToken(const ak::Call& call)
      : rotate{Head::load(call.cos + blockIdx.y * ak::kHeadDim),
               Head::load(call.sin + blockIdx.y * ak::kHeadDim), call.eps},
        q_norm(ak::kQkNorm ? Head::load(call.q_norm) : Head{}),
        k_norm(ak::kQkNorm ? Head::load(call.k_norm) : Head{}) {
    const auto load = [&](int head) {
      return Head::load(projected_row(call, blockIdx.y) + head * ak::kHeadDim);
    };
    key = load(call.kv_heads * ak::kGroup + blockIdx.x);
    value = load(call.kv_heads * (ak::kGroup + 1) + blockIdx.x);
#pragma unroll
    for (int i = 0; i * kWarps < ak::kGroup; ++i) {
      const int head = i * kWarps + threadIdx.x / 32;
      queries[i] = load(blockIdx.x * ak::kGroup + min(head, ak::kGroup - 1));
    }
  }

  Rotation rotate;
  Head q_norm;
  Head k_norm;
  Head key;
  Head value;
  Head queries[ak::ceil_div(ak::kGroup, kWarps)];
};

// Every split needs the queries. The first also writes them out, and appends at `slot`.
__device__ inline void take(const NewToken& token, const ak::Call& call, Shared& shared,
                            long long slot) {
  const int row = blockIdx.y;
  const int warp = threadIdx.x / 32;
  const Head key = token.rotate(token.key, token.k_norm);
  const Head value = token.value.rounded();
  if (blockIdx.z == 0 && warp == 0) {
    key.store(call.k_cache + slot);
    value.store(call.v_cache + slot);
  }
#pragma unroll
  for (int i = 0; i * kWarps < ak::kGroup; ++i) {
    const int head = i * kWarps + warp;
    if (head >= ak::kGroup) break;
    const Head query = token.rotate(token.queries[i], token.q_norm);
#pragma unroll
    for (int own = 0; own < Head::kOwn; ++own) {
      const int channel = Head::channel(own);
      reinterpret_cast<Element*>(
          &shared.queries.chunks[head][channel / 8 ^ head % 8])[channel % 8] = query.values[own];
    }
    if (blockIdx.z != 0) continue;
    query.store(call.queries + row * call.q_width +
                (blockIdx.x * ak::kGroup + head) * ak::kHeadDim);
    Part& part = shared.new_token[head];
    value.store(part.sums);
    const float logit = query.dot(key) * kLogitScale;
    if (threadIdx.x % 32 != 0) continue;
    part.base = logit;
    part.total = 1;
  }
}

template <typename Visit>
__device__ void for_each_quarter(Visit visit) {
  for (int i = 4 * threadIdx.x; i < ak::kGroup * ak::kHeadDim; i += 4 * kThreads) {
    visit(i / ak::kHeadDim, i % ak::kHeadDim);
  }
}

// Merges the block's parts, and then, if it is the last of several splits, theirs.
__device__ inline void finish(const ak::Call& call, Shared& shared, int splits) {
  const int tile = blockIdx.y * call.kv_heads + blockIdx.x;
  const auto write = [&](int head, int channel, const Quarter& all) {
    const float scale = ptx::rcp(all.total);
    reinterpret_cast<uint2&>(call.attended[(tile * ak::kGroup + head) * ak::kHeadDim + channel]) = {
        ptx::pack<Element>(all.sums.x * scale, all.sums.y * scale),
        ptx::pack<Element>(all.sums.z * scale, all.sums.w * scale)};
  };
  Part* const parts =
      reinterpret_cast<Part*>(projected_row(call, call.batch)) + tile * ak::kGroup * gridDim.z;
  for_each_quarter([&](int head, int channel) {
    const Quarter own =
        merge<kWarps + 1>(kWarps + (blockIdx.z == 0), channel, [&](int i) -> const Part& {
          return i < kWarps ? shared.warps[i].parts[head] : shared.new_token[head];
        });
    if (splits == 1) return write(head, channel, own);
    Part& part = parts[head * splits + blockIdx.z];
    reinterpret_cast<float4&>(part.sums[channel]) = own.sums;
    if (channel == 0) reinterpret_cast<float2&>(part.base) = {own.base, own.total};
  });
  if (splits == 1) return;
  __syncthreads();
  // The counter wraps back to zero for the last.
  if (threadIdx.x == 0)
    shared.is_last = ptx::atom_inc_acq_rel(&call.counters[tile], splits - 1) == splits - 1;
  __syncthreads();
  if (!shared.is_last) return;
  for_each_quarter([&](int head, int channel) {
    write(head, channel, merge<kMostSplits>(splits, channel, [&](int i) -> const Part& {
            return parts[head * splits + i];
          }));
  });
}

extern "C" __global__ void __launch_bounds__(kThreads, 1)
    attend(const __grid_constant__ ak::Call call) {
  ptx::griddepcontrol_launch_dependents();
  if (threadIdx.x == 0) prefetch(call);
  ptx::griddepcontrol_wait();
  Shared& shared = dynamic_shared<Shared>();
  const int first_key = call.first_keys[blockIdx.y];
  const int cached = static_cast<int>(call.position[0]) - first_key;
  // Before the cached keys, since a load takes as long as those that were asked for before it.
  const NewToken token(call);
  ptx::pmevent();
  // The grid suits a full cache, and a shorter sequence uses fewer of its splits.
  const int splits = splits_for(cached, gridDim.z);
  if (blockIdx.z >= splits) return;

  const long long start = cache_start(call) + first_key * ak::kHeadDim;
  const KeyStream stream(call, start, cached, splits);
  Shared::WarpMemory& own = shared.warps[threadIdx.x / 32];
#pragma unroll
  for (int step = 0; step < kStages; ++step) stream.request(own.stages[step], step);
  take(token, call, shared, start + cached * ak::kHeadDim);
  __syncthreads();

  Softmax softmax(shared.queries);
#pragma unroll 1
  for (int step = 0; stream.left_at(step) > 0; ++step) {
    Stage& stage = own.stages[step % kStages];
    ptx::cp_async_wait_group<kStages - 1>();
    __syncwarp();
    softmax.add(stage.keys, stage.values, stream.left_at(step));
    __syncwarp();
    stream.request(stage, step + kStages);
  }
  softmax.store(own.parts);
  __syncthreads();
  finish(call, shared, splits);
}

}  // namespace attention
