#pragma once

// A block takes one KV head of one sequence, or a share of its cached keys, and each warp streams
// its own through shared memory. The new token is a part of its own, made in registers, so nothing
// waits for the append. Of the blocks that share a head, the last to finish merges them all.

#include "dynamic_shared.cuh"
#include "heads.cuh"
#include "softmax.cuh"

namespace attention {

constexpr int kWarps = 4;        // knob: 2 4
constexpr int kStages = 2;       // knob: 1 2
constexpr int kMostSplits = 16;  // knob: 8 16 32
// A split costs a trip through global memory, so it needs this many steps for each warp.
constexpr int kLeastSteps = 2;               // knob: 1 2 4
constexpr int kBlocksPerMultiprocessor = 2;  // knob: 1 2 3

constexpr int kThreads = 32 * kWarps;

struct Stage {
  KeyRows keys;
  KeyRows values;
};

struct Shared {
  union WarpMemory {
    Stage stages[kStages];
    Part parts[ak::kGroup];
  } warps[kWarps];
  QueryRows queries;
  Part new_token[ak::kGroup];
  bool is_last;
};

__host__ __device__ inline void plan(const ak::Problem& problem, const ak::Gpu& gpu,
                                     ak::Plan& plan) {
  const int heads = problem.batch * problem.kv_heads;
  const int room = kBlocksPerMultiprocessor * gpu.multiprocessors / heads;
  const int useful = ak::ceil_div(problem.capacity, kLeastSteps * kWarps * kStepKeys);
  int splits = room < useful ? room : useful;
  splits = splits < 1 ? 1 : splits < kMostSplits ? splits : kMostSplits;
  plan.scratch_bytes = sizeof(float) * problem.batch * projected_width(problem) +
                       sizeof(Part) * heads * ak::kGroup * splits;
  plan.launch<"attend">({.grid = {problem.kv_heads, problem.batch, splits},
                         .block = kThreads,
                         .shared_bytes = sizeof(Shared),
                         .dependent = true});
}

// The cached keys that a warp takes. The warps of all splits take steps in turn.
class KeyStream {
 public:
  __device__ KeyStream(const ak::Call& call, long long start, int count, int splits)
      : keys_(call.k_cache + start),
        values_(call.v_cache + start),
        count_(count),
        first_((blockIdx.z * kWarps + threadIdx.x / 32) * kStepKeys),
        stride_(splits * kWarps * kStepKeys) {}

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

// Every split needs the queries. The first also writes them out, and appends at `slot`.
__device__ inline void take_new_token(const ak::Call& call, Shared& shared, long long slot) {
  const int row = blockIdx.y;
  const int warp = threadIdx.x / 32;
  const float* const projected = projected_row(call, row);
  const float* const own_key = projected + call.q_width + blockIdx.x * ak::kHeadDim;
  const Rotation rotate{Head::load(call.cos + row * ak::kHeadDim),
                        Head::load(call.sin + row * ak::kHeadDim), call.eps};
  const Head q_norm = ak::kQkNorm ? Head::load(call.q_norm) : Head{};
  const Head value = Head::load(own_key + call.kv_heads * ak::kHeadDim).rounded();
  // All loads come before any store, which the compiler could not move them past.
  Head raw[ak::ceil_div(ak::kGroup, kWarps)];
#pragma unroll
  for (int i = 0; i * kWarps < ak::kGroup; ++i) {
    raw[i] =
        Head::load(projected + (blockIdx.x * ak::kGroup + min(i * kWarps + warp, ak::kGroup - 1)) *
                                   ak::kHeadDim);
  }
  const Head key = rotate(Head::load(own_key), ak::kQkNorm ? Head::load(call.k_norm) : Head{});
  if (blockIdx.z == 0 && warp == 0) {
    key.store(call.k_cache + slot);
    value.store(call.v_cache + slot);
  }
#pragma unroll
  for (int i = 0; i * kWarps < ak::kGroup; ++i) {
    const int head = i * kWarps + warp;
    if (head >= ak::kGroup) break;
    const Head query = rotate(raw[i], q_norm);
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
  ptx::griddepcontrol_wait();
  Shared& shared = dynamic_shared<Shared>();
  const int first_key = call.first_keys[blockIdx.y];
  const int cached = static_cast<int>(call.position[0]) - first_key;
  // The grid suits a full cache, and a shorter sequence uses fewer of its splits.
  const int splits = max(
      1, min(static_cast<int>(gridDim.z), ak::ceil_div(cached, kLeastSteps * kWarps * kStepKeys)));
  if (blockIdx.z >= splits) return;

  const long long start =
      ((1LL * blockIdx.y * call.kv_heads + blockIdx.x) * call.capacity + first_key) * ak::kHeadDim;
  const KeyStream stream(call, start, cached, splits);
  Shared::WarpMemory& own = shared.warps[threadIdx.x / 32];
#pragma unroll
  for (int step = 0; step < kStages; ++step) stream.request(own.stages[step], step);
  take_new_token(call, shared, start + cached * ak::kHeadDim);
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
