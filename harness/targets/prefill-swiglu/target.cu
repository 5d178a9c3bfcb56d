#include "rules.cuh"

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  problem = {static_cast<int>(size.tokens), static_cast<int>(size.intermediate)};
  const long long elements = size.tokens * size.intermediate;
  for (int tensor = 0; tensor < 3; ++tensor) description.tensors[tensor].bytes = 2 * elements;
  description.bytes = 6.0 * elements;
  description.operations = 4.0 * elements;
  description.hard_rounds = static_cast<int>(ak::ceil_div(ak::kFamilies, size.tokens));
}

__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  if (kind == ak::HiddenSize::narrow) {
    return {.tokens = small ? random.between(33, 70) : random.between(66000, 99000),
            .intermediate = 8 * random.between(1, 9)};
  }
  return {.tokens = random.between(1, small ? 5 : 900),
          .intermediate = 16 * random.between(16, small ? 150 : 2000) + 8};
}

__device__ void fill_inputs(const ak::Trial& trial) {
  const auto [tokens, width] = trial.problem;
  for (long long i = ak::grid_thread(); i < 1LL * tokens * width; i += ak::grid_threads()) {
    const ak::Family family = family_of(trial, i / width);
    const float scale = family == ak::Family::large ? 100 : family == ak::Family::tiny ? 1e-3f : 2;
    const float2 normals = ak::random_normals(trial.seed, i);
    trial.gate[i] = normals.x * scale;
    trial.up[i] = normals.y;
  }
}

__device__ void compare_outputs(const ak::Trial& trial) {
  report_tokens(trial, trial.problem.intermediate, [&](long long token, int column) {
    const long long at = token * trial.problem.intermediate + column;
    const float gate = trial.gate[at];
    const float expected = gate * static_cast<float>(trial.up[at]) / (1 + expf(-gate));
    return error_of(trial.out[at], expected, fabsf(expected));
  });
}
