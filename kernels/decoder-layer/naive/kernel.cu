// A decoder layer in six plain launches. A thread takes one output of a product, and a warp a head.
#include "products.cuh"

// Lane l holds channels l, l + 32 and so on of a head.
constexpr int kLaneChannels = ak::kHeadDim / 32;

__host__ __device__ inline int projected_width(const ak::Problem& problem) {
  return problem.q_width + 2 * problem.kv_heads * ak::kHeadDim;
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  const int batch = problem.batch;
  plan.scratch_bytes = sizeof(float) * batch * projected_width(problem);
  plan.launch<"project">(over_columns(projected_width(problem), batch));
  plan.launch<"finish_heads">(
      {.grid = {projected_width(problem) / ak::kHeadDim, batch}, .block = 32});
  plan.launch<"attend">({.grid = {problem.q_width / ak::kHeadDim, batch}, .block = 32});
  plan.launch<"add_attention">(over_columns(problem.hidden, batch));
  plan.launch<"activate">(over_columns(problem.intermediate, batch));
  plan.launch<"add_mlp">(over_columns(problem.hidden, batch));
}

__device__ float warp_sum(float value) {
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0U, value, lanes);
  return value;
}

__device__ long long cache_offset(const ak::Call& call, int kv_head, long long slot) {
  return ((1LL * blockIdx.y * call.kv_heads + kv_head) * call.capacity + slot) * ak::kHeadDim;
}

// Leaves q, k and v side by side in scratch.
extern "C" __global__ void project(const __grid_constant__ ak::Call call) {
  const int column = own_column();
  if (column >= projected_width(call)) return;
  const int kv_width = call.kv_heads * ak::kHeadDim;
  const int part = column < call.q_width ? 0 : 1 + (column - call.q_width) / kv_width;
  const int output = part == 0 ? column : (column - call.q_width) % kv_width;
  const Element* matrix = part == 0 ? call.q_weight : part == 1 ? call.k_weight : call.v_weight;
  const Element* bias = part == 0 ? call.q_bias : part == 1 ? call.k_bias : call.v_bias;
  float value = normalised_dot(call.x + blockIdx.y * call.hidden, call.attention_norm, call.eps,
                               matrix, output, call.hidden);
  if (ak::kBias) value += float(bias[output]);
  static_cast<float*>(call.scratch)[blockIdx.y * projected_width(call) + column] = value;
}

extern "C" __global__ void finish_heads(const __grid_constant__ ak::Call call) {
  const int q_heads = call.kv_heads * ak::kGroup;
  const int head = blockIdx.x;
  const bool is_query = head < q_heads;
  const bool is_value = head >= q_heads + call.kv_heads;
  const float* raw =
      static_cast<float*>(call.scratch) + blockIdx.y * projected_width(call) + head * ak::kHeadDim;
  Element* to = is_query
                    ? call.queries + blockIdx.y * call.q_width + head * ak::kHeadDim
                    : (is_value ? call.v_cache : call.k_cache) +
                          cache_offset(call, (head - q_heads) % call.kv_heads, call.position[0]);
  float squares = 0;
  for (int i = threadIdx.x; i < ak::kHeadDim; i += 32) squares += raw[i] * raw[i];
  const float scale = rsqrtf(warp_sum(squares) / ak::kHeadDim + call.eps);
  const Element* norm = is_query ? call.q_norm : call.k_norm;
  const auto at = [&](int i) { return ak::kQkNorm ? raw[i] * scale * float(norm[i]) : raw[i]; };
  for (int i = threadIdx.x; i < ak::kHeadDim; i += 32) {
    const int angle = blockIdx.y * ak::kHeadDim + i;
    const float other = i < ak::kHeadDim / 2 ? -at(i + ak::kHeadDim / 2) : at(i - ak::kHeadDim / 2);
    to[i] = is_value ? raw[i] : at(i) * float(call.cos[angle]) + other * float(call.sin[angle]);
  }
}

extern "C" __global__ void attend(const __grid_constant__ ak::Call call) {
  const int own = blockIdx.y * call.q_width + blockIdx.x * ak::kHeadDim + threadIdx.x;
  float sums[kLaneChannels] = {};
  float largest = -INFINITY;
  float total = 0;
  for (long long slot = call.first_keys[blockIdx.y]; slot <= call.position[0]; ++slot) {
    const long long at = cache_offset(call, blockIdx.x / ak::kGroup, slot) + threadIdx.x;
    float logit = 0;
    for (int i = 0; i < ak::kHeadDim; i += 32)
      logit += float(call.queries[own + i]) * float(call.k_cache[at + i]);
    logit = warp_sum(logit) * rsqrtf(ak::kHeadDim);
    const float fade = expf(fminf(largest - logit, 0));
    largest = fmaxf(largest, logit);
    const float weight = expf(logit - largest);
    total = total * fade + weight;
    for (int i = 0; i < kLaneChannels; ++i)
      sums[i] = sums[i] * fade + weight * float(call.v_cache[at + 32 * i]);
  }
  for (int i = 0; i < kLaneChannels; ++i) call.attended[own + 32 * i] = sums[i] / total;
}

extern "C" __global__ void add_attention(const __grid_constant__ ak::Call call) {
  if (own_column() >= call.hidden) return;
  const int at = blockIdx.y * call.hidden + own_column();
  const Element* row = call.attended + blockIdx.y * call.q_width;
  call.residual[at] = float(call.x[at]) + dot(row, call.o_weight, own_column(), call.q_width);
}

extern "C" __global__ void activate(const __grid_constant__ ak::Call call) {
  if (own_column() >= call.intermediate) return;
  const auto times = [&](const Element* matrix) {
    return normalised_dot(call.residual + blockIdx.y * call.hidden, call.mlp_norm, call.eps, matrix,
                          own_column(), call.hidden);
  };
  const float gate = times(call.gate_weight);
  call.activated[blockIdx.y * call.intermediate + own_column()] =
      gate / (1 + expf(-gate)) * times(call.up_weight);
}

extern "C" __global__ void add_mlp(const __grid_constant__ ak::Call call) {
  if (own_column() >= call.hidden) return;
  const int at = blockIdx.y * call.hidden + own_column();
  const Element* row = call.activated + blockIdx.y * call.intermediate;
  call.out[at] =
      float(call.residual[at]) + dot(row, call.down_weight, own_column(), call.intermediate);
}
