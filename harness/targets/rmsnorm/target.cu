#include <autokernel/target.cuh>

// The problem, the tensors' sizes in bytes and the least work of one size.
__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  problem = {static_cast<int>(size.rows), static_cast<int>(size.width)};
  const long long row_bytes = 2 * size.width;
  for (int tensor = 0; tensor < 5; ++tensor) {
    const bool is_weight = tensor == static_cast<int>(ak::Tensor::weight);
    description.tensors[tensor].bytes = is_weight ? row_bytes : size.rows * row_bytes;
  }
  description.operations = 5.0 * size.rows * size.width;
  description.bytes = (4.0 * size.rows + 1) * row_bytes;
  description.hard_rounds = static_cast<int>(ak::ceil_div(ak::kFamilies, size.rows));
}

// A secret size of each kind in target.json. `small` asks for one that a CPU can run.
__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  switch (kind) {
    case ak::HiddenSize::smallest:
      return {.rows = 1, .width = 8};
    case ak::HiddenSize::narrow:
      return {.rows = small ? random.between(33, 70) : random.between(66000, 99000),
              .width = 8 * random.between(2, 31)};
    case ak::HiddenSize::ragged:
      return {.rows = random.between(5, small ? 9 : 3000),
              .width = 16 * random.between(16, 511) + 8};
    case ak::HiddenSize::wide:
      return {.rows = random.between(2, 7), .width = 8 * random.between(1025, 2047)};
    default:
      return {.rows = random.between(5, small ? 7 : 300), .width = ak::kMaxWidth};
  }
}

// The timed inputs are a plain round. In the hard_rounds that only check, the rows take the
// families in turn.
__device__ ak::Family family_of(const ak::Trial& trial, int row) {
  if (trial.round == ak::kPlainRound) return ak::Family::normal;
  return static_cast<ak::Family>((trial.round * trial.problem.rows + row) % ak::kFamilies);
}

__device__ float magnitude(ak::Family family, bool is_last_column) {
  if (family == ak::Family::large) return 1e6f;
  if (family == ak::Family::tiny) return 1e-3f;
  if (family == ak::Family::outlier && is_last_column) return 1000;
  return family == ak::Family::zeros ? 0 : 1;
}

__device__ void fill_inputs(const ak::Trial& trial) {
  const auto [rows, width] = trial.problem;
  for (int i = ak::grid_thread(); i < rows * width; i += ak::grid_threads()) {
    const float scale = magnitude(family_of(trial, i / width), i % width == width - 1);
    const float2 normals = ak::random_normals(trial.seed, i);
    trial.x[i] = __float2bfloat16(normals.x * scale);
    trial.residual[i] = __float2bfloat16(normals.y * scale);
    if (i < width) trial.weight[i] = __float2bfloat16(ak::random_normals(~trial.seed, i).x);
  }
}

// Infinite for NaN, which fmaxf would drop.
__device__ float relative_error(__nv_bfloat16 found, float expected) {
  const float error = fabsf(__bfloat162float(found) - expected) / fmaxf(fabsf(expected), 1e-30f);
  return error >= 0 ? error : INFINITY;
}

// A block works out a row in fp32, and reports its worst element.
__device__ void compare_outputs(const ak::Trial& trial) {
  const auto [rows, width] = trial.problem;
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    const int first = row * width;
    const auto sum_at = [&](int column) {
      return __bfloat162float(trial.x[first + column]) +
             __bfloat162float(trial.residual[first + column]);
    };
    float squares = 0;
    for (int column = threadIdx.x; column < width; column += blockDim.x) {
      squares += sum_at(column) * sum_at(column);
    }
    const float rms = sqrtf(ak::block_sum(squares) / width + ak::kEpsilon);

    float error = 0;
    for (int column = threadIdx.x; column < width; column += blockDim.x) {
      const float out = sum_at(column) / rms * __bfloat162float(trial.weight[column]);
      error = fmaxf(error, relative_error(trial.sum[first + column], sum_at(column)));
      error = fmaxf(error, relative_error(trial.out[first + column], out));
    }
    error = ak::block_max(error);
    if (threadIdx.x == 0) trial.report(family_of(trial, row), error, (row + 0.5f) / rows);
  }
}
