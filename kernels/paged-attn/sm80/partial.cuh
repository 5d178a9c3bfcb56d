#pragma once

// A row's attention over some of its keys, how such parts add up, and how a row is finished.

#include "tile.cuh"
#include "warp_rows.cuh"

constexpr int kShares = ak::kHeadDim / 4;

struct Partial {
  float4 o[kShares];   // P V, not yet divided by the sum of P.
  float4 max_and_sum;  // x is the logit whose P is 1, in base 2, and y the sum of P.
  float4 padding;      // Puts neighbouring rows into other banks.
};

// Adds the sink, writes the log-sum-exp if asked, and returns what P V must be multiplied by.
__device__ inline float finish_row(const ak::Call& call, int token, int head, float max, float sum,
                                   bool writes_lse) {
  const float sink = call.has_sinks ? call.sinks[head] * kLog2E : -INFINITY;
  const float top = fmaxf(max, sink);
  const float decay = ptx::ex2(max - top);
  const float denominator = sum * decay + ptx::ex2(sink - top);
  if (writes_lse)
    call.lse[1LL * head * call.tokens + token] = (top + __log2f(denominator)) * (1 / kLog2E);
  return denominator > 0 ? decay * ptx::rcp(denominator) : 0;
}

__device__ inline Element* out_row(const ak::Call& call, int token, int head) {
  return call.out + (1LL * token * ak::kQHeads + head) * ak::kHeadDim;
}

// The tokens from `used_tokens` on only pad the batch. All of a launch's threads share them.
__device__ inline void clear_padding(const ak::Call& call, int used_tokens) {
  constexpr int kRowThreads = 4;
  const int thread = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  const int row_step = gridDim.x * gridDim.y * blockDim.x / kRowThreads;
#pragma unroll 1
  for (int row = used_tokens * ak::kQHeads + thread / kRowThreads; row < call.tokens * ak::kQHeads;
       row += row_step) {
    const int token = row / ak::kQHeads;
    const int head = row % ak::kQHeads;
    auto* const chunks =
        reinterpret_cast<uint4*>(out_row(call, token, head)) + thread % kRowThreads;
#pragma unroll
    for (int chunk = 0; chunk < kDataChunks; chunk += kRowThreads) chunks[chunk] = {};
    if (thread % kRowThreads == 0) call.lse[1LL * head * call.tokens + token] = -INFINITY;
  }
}

// One thread's four channels of a Partial.
struct Share {
  // Adds up to kMost parts. Past `count` the last is read again with a scale of 0, so that no load
  // waits for a branch.
  template <int kMost, typename PartAt>
  __device__ void add(int count, PartAt part_at) {
    float4 channels[kMost];
    float2 weights[kMost];
    float top = max;
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      const Partial& part = part_at(min(i, count - 1));
      channels[i] = part.o[index];
      weights[i] = reinterpret_cast<const float2&>(part.max_and_sum);
      top = fmaxf(top, weights[i].x);
    }
    const float decay = ptx::ex2(max - top);
    *this = {index, {o.x * decay, o.y * decay, o.z * decay, o.w * decay}, top, sum * decay};
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      const float scale = i < count ? ptx::ex2(weights[i].x - top) : 0;
      const float4& more = channels[i];
      sum += scale * weights[i].y;
      o = {o.x + scale * more.x, o.y + scale * more.y, o.z + scale * more.z, o.w + scale * more.w};
    }
  }

  __device__ void store(Partial& to) const {
    to.o[index] = o;
    if (index == 0) to.max_and_sum = {max, sum};
  }

  __device__ void write_out(const ak::Call& call, int token, int head) const {
    const float scale = finish_row(call, token, head, max, sum, index == 0);
    reinterpret_cast<uint2*>(out_row(call, token, head))[index] = {
        ptx::pack<Element>(o.x * scale, o.y * scale), ptx::pack<Element>(o.z * scale, o.w * scale)};
  }

  int index;
  float4 o = {};
  float max = kNoLogit;
  float sum = 0;
};
