// RMS normalisation in portable CUDA C++, written to be read. A warp takes a row and reads it
// twice.
#include <autokernel/kernel.cuh>

constexpr int kWarps = 4;  // knob: 1 2 4 8

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"rmsnorm">({.grid = ak::ceil_div(problem.rows, kWarps), .block = kWarps * 32});
}

extern "C" __global__ void __launch_bounds__(kWarps * 32)
    rmsnorm(const __grid_constant__ ak::Call call) {
  const int row = blockIdx.x * kWarps + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (row >= call.rows) return;
  const int first = row * call.width;
  const auto sum_at = [&](int column) {
    return __bfloat162float(call.x[first + column]) +
           __bfloat162float(call.residual[first + column]);
  };

  float squares = 0;
  for (int column = lane; column < call.width; column += 32) {
    const float sum = sum_at(column);
    squares += sum * sum;
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) squares += __shfl_xor_sync(~0U, squares, lanes);
  const float scale = rsqrtf(squares / call.width + ak::kEpsilon);

  for (int column = lane; column < call.width; column += 32) {
    const float sum = sum_at(column);
    const float weight = __bfloat162float(call.weight[column]);
    call.sum[first + column] = __float2bfloat16(sum);
    call.out[first + column] = __float2bfloat16(sum * scale * weight);
  }
}
