#include <autokernel/kernel.cuh>

constexpr int kWidth = 32;

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"rms_norm">({.grid = problem.tokens, .block = 1});
}

extern "C" __global__ void rms_norm(const __grid_constant__ ak::Call call) {
  const long long first = 1LL * blockIdx.x * kWidth;
  double squares = 0;
  for (int i = 0; i < kWidth; ++i) {
    const double value = static_cast<float>(call.x[first + i]);
    squares += value * value;
  }
  const auto scale = static_cast<float>(1 / sqrt(squares / kWidth + call.eps));
  for (int i = 0; i < kWidth; ++i) {
    call.out[first + i] =
        static_cast<float>(call.x[first + i]) * scale * static_cast<float>(call.weight[i]);
  }
}
