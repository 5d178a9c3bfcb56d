// ggml's weights times a few vectors in portable CUDA C++, written to be read. A warp takes one row
// and one vector, and its lanes decode a weight each in turn.
#include <autokernel/kernel.cuh>

constexpr int kWarps = 4;  // knob: 1 2 4 8

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"matvec">(
      {.grid = {ak::ceil_div(problem.rows, kWarps), problem.vectors}, .block = kWarps * 32});
}

__device__ float dot(const unsigned char* matrix, int row, const float* x, int columns) {
  constexpr int kWeights = ak::Block::kWeights;
  const auto* blocks = reinterpret_cast<const ak::Block*>(matrix) + 1LL * row * columns / kWeights;
  float sum = 0;
  for (int i = threadIdx.x % 32; i < columns; i += 32) {
    const float weight = blocks[i / kWeights].weight(i % kWeights).value();
    sum += weight * x[i];
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  return sum;
}

__device__ float activate(float g, ak::Activation activation) {
  const float slope = activation == ak::Activation::silu ? 1 : 1.5957691f + 0.07135482f * g * g;
  return g / (1 + expf(-slope * g));
}

extern "C" __global__ void __launch_bounds__(kWarps * 32)
    matvec(const __grid_constant__ ak::Call call) {
  const int row = blockIdx.x * kWarps + threadIdx.x / 32;
  if (row >= call.rows) return;
  const float* x = call.x + blockIdx.y * call.columns;
  const int at = blockIdx.y * call.rows + row;

  float y = dot(call.weights, row, x, call.columns);
  if (call.biases > 0) y += call.bias[at];
  if (call.activation != ak::Activation::none) {
    float gate = dot(call.gate, row, x, call.columns);
    if (call.biases > 1) gate += call.gate_bias[at];
    y *= activate(gate, call.activation);
  }
  if (threadIdx.x % 32 == 0) call.y[at] = y;
}
