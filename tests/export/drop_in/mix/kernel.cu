#include <autokernel/kernel.cuh>

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"mix">({.grid = problem.rows, .block = 8});
}

extern "C" __global__ void mix(const __grid_constant__ ak::Call call) {
  const int row = blockIdx.x;
  const int at = row * 8 + threadIdx.x;
  const float gate = call.gate[row * 16 + threadIdx.x];
  const long long pick = (call.picks[row] + 5) % 5;  // A negative one counts from the end.
  const float step = __bfloat162float(call.table[pick * 8 + threadIdx.x]) * gate * call.scale;
  call.state[at] = __float2half(__half2float(call.state[at]) + __half2float(__float2half(step)));
  call.is_positive[at] = gate > 0;
  if (row == 0) return;
  call.packed[at - 8] = __nv_fp8_e4m3(fminf(fmaxf(__half2float(call.state[at]), -400), 400));
}
