#include <autokernel/target.cuh>

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  problem = {static_cast<int>(size.rows), static_cast<int>(size.width),
             static_cast<ak::Fault>(size.fault)};
  const long long count = size.rows * size.width;
  const long long bytes[] = {4 * count - 2 * size.width,
                             4 * size.width,
                             8 * size.rows,
                             4 * count,
                             4 * size.rows,
                             count,
                             count,
                             count,
                             4 * count};
  for (int i = 0; i < 9; ++i) description.tensors[i].bytes = bytes[i];
  description.tensors[static_cast<int>(ak::Tensor::cache)].unused_bytes = 2 * count;
  description.tensors[static_cast<int>(ak::Tensor::level)] = {.bytes = 2 * count - 1,
                                                              .unused_bytes = count - 1};
  description.bytes = count;
  description.hard_rounds = 1;
}

__device__ ak::Size hidden_size(ak::HiddenSize, ak::Random& random, bool) {
  return {.rows = random.between(1, 64), .width = random.between(16, 96)};
}

__device__ void fill_inputs(const ak::Trial& trial) {
  const auto [rows, width, fault] = trial.problem;
  for (int i = ak::grid_thread(); i < 2 * rows * width; i += ak::grid_threads()) {
    const float2 normals = ak::random_normals(trial.seed, i);
    if (i < (2 * rows - 1) * width) trial.x[i] = i / width % 2 == 0 ? normals.x : NAN;
    trial.cache[i] = NAN;
    if (i < width) trial.gain[i] = normals.y;
    if (i >= rows) continue;
    trial.slots[i] = 2 * (rows - 1 - i);
    trial.total[i] = ak::random_normals(~trial.seed, i).x;
  }
}

// It looks at no slot but those that are written, and takes any byte but 0 for true.
__device__ void compare_outputs(const ak::Trial& trial) {
  const auto [rows, width, fault] = trial.problem;
  for (int i = ak::grid_thread(); i < rows * width; i += ak::grid_threads()) {
    const int row = i / width, column = i % width;
    const float y = fmaf(static_cast<float>(trial.x[i + row * width]) * trial.gain[column],
                         trial.factor, trial.bias);
    const ak::Element stored = trial.cache[trial.slots[row] * width + column];
    float error = ak::error_of(stored, y, fmaxf(fabsf(y), 1e-4f));
    if (column == 0) {
      const float before = trial.before.total[row];
      error = fmaxf(error, ak::error_of(trial.total[row], before + y, fabsf(before) + fabsf(y)));
    }
    const bool is_exact = ak::same_bits(trial.coarse[i], __nv_fp8_e4m3(y)) &&
                          trial.level[2 * i] == floorf(fminf(fmaxf(y, -128), 127)) &&
                          ak::same_bits(trial.positive[i], false) == (y <= 0) &&
                          trial.masked[i] == (y > 0 ? y : -INFINITY);
    trial.report(ak::Family::normal, is_exact ? error : fmaxf(error, 1), (row + 0.5f) / rows);
  }
}
