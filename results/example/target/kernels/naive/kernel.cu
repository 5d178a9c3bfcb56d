// Q4_K times a vector in portable CUDA C++, written to be read. A warp takes a row, and each lane
// decodes one weight of every group.
#include <autokernel/kernel.cuh>

constexpr int kWarps = 4;  // knob: 1 2 4 8

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"matvec">({.grid = ak::ceil_div(problem.rows, kWarps), .block = kWarps * 32});
}

extern "C" __global__ void __launch_bounds__(kWarps * 32)
    matvec(const __grid_constant__ ak::Call call) {
  const int row = blockIdx.x * kWarps + threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (row >= call.rows) return;
  const int row_blocks = call.columns / ak::kBlockWeights;
  const ak::Block* blocks = reinterpret_cast<const ak::Block*>(call.weights) + row * row_blocks;

  float sum = 0;
  for (int at = 0; at < row_blocks; ++at) {
    const ak::Block& block = blocks[at];
    const float d = ak::from_fp16(block.d);
    const float dmin = ak::from_fp16(block.dmin);
    for (int group = 0; group < ak::kBlockWeights / ak::kGroupWeights; ++group) {
      const int index = group * ak::kGroupWeights + lane;
      const float x = call.x[at * ak::kBlockWeights + index];
      const float weight =
          d * block.scale(group) * block.quant(index) - dmin * block.minimum(group);
      sum += weight * x;
    }
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  if (lane == 0) call.y[row] = sum;
}
