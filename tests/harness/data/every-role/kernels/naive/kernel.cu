#include <autokernel/kernel.cuh>
#include <autokernel/ptx/sm80.cuh>

using enum ak::Fault;

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.scratch_bytes = 4 * problem.rows * problem.width;
  plan.launch<"scale">({.grid = problem.rows, .block = problem.width, .dependent = true});
  plan.launch<"store">({.grid = problem.rows, .block = problem.width, .dependent = true});
}

extern "C" __global__ void scale(const __grid_constant__ ak::Call call) {
  ptx::griddepcontrol_launch_dependents();
  const int row = blockIdx.x, column = threadIdx.x, i = row * call.width + column;
  const int at = i + (call.fault == reads_the_gaps ? 0 : row * call.width);
  const float gain = call.gain[column];
  float* const ys = static_cast<float*>(call.scratch);
  float x = NAN;
  long long slot = -2;
  if (call.fault == reads_x_early || call.fault == reads_x_early_unless_poisoned) x = call.x[at];
  if (call.fault == reads_the_index_early) slot = call.slots[row];
  if (call.fault == writes_scratch_early) ys[i] = 0;
  ptx::griddepcontrol_wait();
  if (call.fault != reads_x_early && x != x) x = call.x[at];
  if (call.fault == clamps_large_values) x = fminf(x, 20);
  if (slot == -2) slot = call.slots[row];
  const float y =
      call.fault == ignores_the_scalars ? x * gain : fmaf(x * gain, call.factor, call.bias);
  ys[i] = y;
  if (slot >= 0) call.cache[slot * call.width + column] = y;
  if (i > 0) return;
  if (call.fault == clears_another_slot) call.cache[call.width] = 0.0f;
  if (call.fault == writes_nan_in_place) call.cache[slot * call.width] = -INFINITY * 0.0f;
  if (call.fault == writes_to_the_index) const_cast<long long*>(call.slots)[0] = 0;
}

extern "C" __global__ void store(const __grid_constant__ ak::Call call) {
  if (call.fault != second_launch_does_not_wait) ptx::griddepcontrol_wait();
  const int i = blockIdx.x * call.width + threadIdx.x;
  const float y = static_cast<const float*>(call.scratch)[i];
  const int level = floorf(fminf(fmaxf(y, -128), 127));
  if (call.fault != skips_levels_equal_to_poison || level != -1) call.level[2 * i] = level;
  if (call.fault != skips_an_fp8_value || i != 7) call.coarse[i] = __nv_fp8_e4m3(y);
  if (call.fault != skips_a_truth_value || y <= 0) call.positive[i] = y > 0;
  if (call.fault == writes_two_for_true) reinterpret_cast<char*>(call.positive)[i] = y > 0 ? 2 : 0;
  call.masked[i] = y > 0 ? y : -INFINITY;
  if (threadIdx.x > 0) return;
  call.total[blockIdx.x] = y + (call.fault == overwrites_the_total ? 0 : call.total[blockIdx.x]);
}
