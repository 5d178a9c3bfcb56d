#include <autokernel/target.cuh>

#include "rows.cuh"

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  problem.batch = static_cast<int>(size.batch);
  problem.hidden = static_cast<int>(size.hidden);
  problem.vocabulary = static_cast<int>(size.vocabulary);
  const long long elements[] = {size.batch * size.hidden, size.hidden,
                                size.vocabulary * size.hidden, size.batch * size.vocabulary};
  for (int tensor = 0; tensor < 4; ++tensor) {
    description.tensors[tensor].bytes = 2 * elements[tensor];
    description.bytes += 2.0 * elements[tensor];
  }
  description.operations = 2.0 * size.batch * size.vocabulary * size.hidden;
  description.hard_rounds = static_cast<int>(ak::ceil_div(ak::kFamilies, size.batch));
}

__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  return {.batch = kind == ak::HiddenSize::few_rows    ? random.between(2, 8)
                   : kind == ak::HiddenSize::many_rows ? random.between(9, 16)
                                                       : random.between(17, small ? 19 : 64),
          .hidden = 16 * random.between(1, small ? 12 : 400) + 8,
          .vocabulary = 2 * random.between(8, small ? 150 : 40000) + 1};
}

__device__ void fill_inputs(const ak::Trial& trial) {
  const auto [batch, hidden, vocabulary] = trial.problem;
  rows::fill_x(trial, ak::kFamilies);
  rows::fill(trial, ak::Tensor::norm, trial.norm, hidden, rows::norm_weight);
  rows::fill_matrix(trial, ak::Tensor::weight, trial.weight, vocabulary, hidden);
}

__device__ void compare_outputs(const ak::Trial& trial) {
  const ak::Problem& problem = trial.problem;
  rows::for_each_unit(
      problem.batch, problem.vocabulary, rows::kUnitColumns, [&](int row, int first, int count) {
        const rows::Normalised input(trial.x + row * problem.hidden, trial.norm, problem.hidden,
                                     trial.eps);
        const float error =
            rows::error_of(trial.logits + row * problem.vocabulary + first, count,
                           [&](int i) { return input.times(trial.weight, first + i); });
        if (threadIdx.x == 0)
          trial.report(rows::family_of(trial, row, ak::kFamilies), error,
                       (row + 0.5f) / problem.batch);
      });
}
