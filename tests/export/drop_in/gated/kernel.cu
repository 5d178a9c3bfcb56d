#include <autokernel/kernel.cuh>

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"gated">({.grid = problem.rows, .block = 8});
}

extern "C" __global__ void gated(const __grid_constant__ ak::Call call) {
  const float x = call.x[blockIdx.x * 8LL + threadIdx.x];
  double gate = 0;
  for (int i = 0; i < 8; ++i) {
    gate += double{__shfl_sync(0xFF, x, i, 8)} * call.gate_weight[threadIdx.x * 8 + i];
  }
  call.out[blockIdx.x * 8LL + threadIdx.x] = x / (1 + exp(-gate)) * 2;
}
