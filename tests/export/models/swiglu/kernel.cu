#include <autokernel/kernel.cuh>

constexpr int kWidth = 48;

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"swiglu">({.grid = problem.tokens, .block = 1});
}

extern "C" __global__ void swiglu(const __grid_constant__ ak::Call call) {
  for (long long i = 1LL * blockIdx.x * kWidth; i < (blockIdx.x + 1LL) * kWidth; ++i) {
    const float gate = call.gate[i];
    call.out[i] = gate / (1 + expf(-gate)) * static_cast<float>(call.up[i]);
  }
}
