#include "rules.cuh"

constexpr int kDim = ak::kHeadDim;

__device__ void describe(const ak::Size& size, ak::Problem& problem, ak::Description& description) {
  problem.tokens = static_cast<int>(size.tokens);
  problem.q_heads = static_cast<int>(size.q_heads);
  problem.kv_heads = static_cast<int>(size.kv_heads);
  const long long q = size.tokens * size.q_heads, k = size.tokens * size.kv_heads;
  const long long heads[] = {q, k, size.tokens, size.tokens, 1, 1, q, k};
  for (int tensor = 0; tensor < 8; ++tensor) {
    description.tensors[tensor].bytes = 2 * kDim * heads[tensor];
  }
  description.bytes = 4.0 * kDim * (q + k + size.tokens);
  description.operations = 3.0 * kDim * (q + k);
  description.hard_rounds = static_cast<int>(ak::ceil_div(ak::kFamilies, size.tokens));
}

__device__ ak::Size hidden_size(ak::HiddenSize kind, ak::Random& random, bool small) {
  if (kind == ak::HiddenSize::narrow) {
    return {.tokens = small ? random.between(17, 40) : random.between(66000, 99000),
            .q_heads = random.between(1, 2),
            .kv_heads = 1};
  }
  return {.tokens = random.between(1, small ? 3 : 900),
          .q_heads = 2 * random.between(1, small ? 9 : 70) + 1,
          .kv_heads = 2 * random.between(1, 4) + 1};
}

// `shape(head, value)` gets standard normal values.
template <typename Shape>
__device__ void fill(const ak::Trial& trial, ak::Tensor tensor, ak::Element* data, long long heads,
                     Shape shape) {
  const uint64_t seed = ak::random_bits(trial.seed, static_cast<int>(tensor));
  for (long long i = ak::grid_thread(); i < heads * kDim; i += ak::grid_threads()) {
    data[i] = shape(i / kDim, ak::random_normals(seed, i).x);
  }
}

__device__ void fill_inputs(const ak::Trial& trial) {
  const auto [tokens, q_heads, kv_heads] = trial.problem;
  const auto scaled = [&](int heads) {
    return [&trial, heads](long long head, float value) {
      const ak::Family family = family_of(trial, head / heads);
      return value * (family == ak::Family::large ? 300 : family == ak::Family::tiny ? 1e-3f : 1);
    };
  };
  const auto factor = [](long long, float value) { return __sinf(2 * value); };
  const auto gain = [](long long, float value) { return ak::kQkNorm ? 1 + value / 2 : NAN; };
  fill(trial, ak::Tensor::q, trial.q, 1LL * tokens * q_heads, scaled(q_heads));
  fill(trial, ak::Tensor::k, trial.k, 1LL * tokens * kv_heads, scaled(kv_heads));
  fill(trial, ak::Tensor::cos, trial.cos, tokens, factor);
  fill(trial, ak::Tensor::sin, trial.sin, tokens, factor);
  fill(trial, ak::Tensor::q_norm, trial.q_norm, 1, gain);
  fill(trial, ak::Tensor::k_norm, trial.k_norm, 1, gain);
}

__device__ float head_error(const ak::Trial& trial, long long token, const ak::Element* head,
                            const ak::Element* norm, const ak::Element* found) {
  float squares = 0;
  for (int i = 0; i < kDim; ++i) squares += float(head[i]) * float(head[i]);
  const float rms = sqrtf(squares / kDim + trial.eps);
  const auto value = [&](int i) {
    return ak::kQkNorm ? float(head[i]) / rms * float(norm[i]) : float(head[i]);
  };
  float error = 0;
  for (int i = 0; i < kDim; ++i) {
    const float own = value(i) * float(trial.cos[token * kDim + i]);
    const float other = (i < kDim / 2 ? -value(i + kDim / 2) : value(i - kDim / 2)) *
                        float(trial.sin[token * kDim + i]);
    error = fmaxf(error, error_of(found[i], own + other, fabsf(own) + fabsf(other)));
  }
  return error;
}

__device__ void compare_outputs(const ak::Trial& trial) {
  const ak::Problem& problem = trial.problem;
  report_tokens(trial, problem.q_heads + problem.kv_heads, [&](long long token, int head) {
    if (head < problem.q_heads) {
      const long long at = (token * problem.q_heads + head) * kDim;
      return head_error(trial, token, trial.q + at, trial.q_norm, trial.q_out + at);
    }
    const long long at = (token * problem.kv_heads + head - problem.q_heads) * kDim;
    return head_error(trial, token, trial.k + at, trial.k_norm, trial.k_out + at);
  });
}
