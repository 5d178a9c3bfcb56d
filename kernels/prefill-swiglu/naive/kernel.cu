// SwiGLU in one pass, with a thread for each 16 bytes of the result.
#include "chunk.cuh"

constexpr int kThreads = 256;  // knob: 128 256 512

__host__ __device__ inline long long chunks(const ak::Problem& problem) {
  return 1LL * problem.tokens * problem.intermediate / Chunk::kCount;
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"swiglu">({.grid = ak::ceil_div(chunks(problem), kThreads), .block = kThreads});
}

extern "C" __global__ void swiglu(const __grid_constant__ ak::Call call) {
  const long long index = 1LL * blockIdx.x * kThreads + threadIdx.x;
  if (index >= chunks(call)) return;
  const Chunk gate = load_chunk(call.gate, index);
  const Chunk up = load_chunk(call.up, index);
  Chunk out;
#pragma unroll
  for (int i = 0; i < Chunk::kCount; ++i) {
    out.values[i] = __fdividef(gate[i], 1 + __expf(-gate[i])) * up[i];
  }
  reinterpret_cast<Chunk*>(call.out)[index] = out;
}
