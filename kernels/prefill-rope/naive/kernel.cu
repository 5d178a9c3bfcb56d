// RoPE in one pass. A thread takes 8 channels of a head's low half, and their partners in the high.
#include "chunk.cuh"

constexpr int kThreads = 256;                             // knob: 128 256 512
constexpr int kLanes = ak::kHeadDim / 2 / Chunk::kCount;  // For one head.

__host__ __device__ inline unsigned all_heads(const ak::Problem& problem) {
  return problem.tokens * (problem.q_heads + problem.kv_heads);
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"rope">(
      {.grid = ak::ceil_div(all_heads(problem), kThreads / kLanes), .block = kThreads});
}

struct Halves {
  __device__ Halves(const ak::Element* tensor, long long head)
      : low(load_chunk(tensor, first_chunk(head))),
        high(load_chunk(tensor, first_chunk(head) + kLanes)) {}

  __device__ static long long first_chunk(long long head) {
    return 2 * kLanes * head + threadIdx.x % kLanes;
  }

  Chunk low;
  Chunk high;
};

__device__ inline float inverse_rms(const Halves& head, float eps) {
  float squares = 0;
#pragma unroll
  for (int i = 0; i < Chunk::kCount; ++i) {
    squares += head.low[i] * head.low[i] + head.high[i] * head.high[i];
  }
#pragma unroll
  for (int lanes = kLanes / 2; lanes > 0; lanes /= 2) {
    squares += __shfl_xor_sync(~0U, squares, lanes);
  }
  return rsqrtf(squares / ak::kHeadDim + eps);
}

extern "C" __global__ void rope(const __grid_constant__ ak::Call call) {
  // Threads past the end stay for the shuffles.
  const unsigned wanted = blockIdx.x * (kThreads / kLanes) + threadIdx.x / kLanes;
  const unsigned index = min(wanted, all_heads(call) - 1);
  const int token = index / (call.q_heads + call.kv_heads);
  const int own = index % (call.q_heads + call.kv_heads);
  const bool is_query = own < call.q_heads;
  const int at = is_query ? token * call.q_heads + own : token * call.kv_heads + own - call.q_heads;

  Halves head(is_query ? call.q : call.k, at);
  const Halves cos(call.cos, token);
  const Halves sin(call.sin, token);
  const Halves norm(is_query ? call.q_norm : call.k_norm, 0);
  const float scale = ak::kQkNorm ? inverse_rms(head, call.eps) : 1;
#pragma unroll
  for (int i = 0; i < Chunk::kCount; ++i) {
    const float low = head.low[i] * (ak::kQkNorm ? scale * norm.low[i] : 1);
    const float high = head.high[i] * (ak::kQkNorm ? scale * norm.high[i] : 1);
    head.low.values[i] = low * cos.low[i] - high * sin.low[i];
    head.high.values[i] = high * cos.high[i] + low * sin.high[i];
  }
  if (index != wanted) return;
  Chunk* const to = reinterpret_cast<Chunk*>(is_query ? call.q_out : call.k_out);
  to[Halves::first_chunk(at)] = head.low;
  to[Halves::first_chunk(at) + kLanes] = head.high;
}
