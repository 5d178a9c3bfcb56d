// A warp takes a row, and reads it twice.
#include <autokernel/kernel.cuh>

constexpr int kWidth = 4096;

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"add_rms_norm">({.grid = problem.tokens, .block = 32});
}

extern "C" __global__ void add_rms_norm(const __grid_constant__ ak::Call call) {
  __half* x = call.x + blockIdx.x * kWidth;
  __half* residual = call.residual + blockIdx.x * kWidth;
  float squares = 0;
  for (int i = threadIdx.x; i < kWidth; i += 32) {
    residual[i] = __float2half(__half2float(residual[i]) + __half2float(x[i]));
    squares += __half2float(residual[i]) * __half2float(residual[i]);
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) squares += __shfl_xor_sync(~0U, squares, lanes);
  const float scale = rsqrtf(squares / kWidth + call.eps);
  for (int i = threadIdx.x; i < kWidth; i += 32) {
    x[i] = __float2half(__half2float(residual[i]) * scale * __half2float(call.weight[i]));
  }
}
