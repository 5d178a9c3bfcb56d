// Attention in portable CUDA C++, written to be read. A block takes a run of queries of one head
// and walks the keys a tile at a time; a few neighbouring lanes share each query.
#include <autokernel/kernel.cuh>

constexpr int kThreads = 128;      // knob: 32 64 128 256
constexpr int kLanesPerQuery = 4;  // knob: 1 2 4 8
constexpr int kTileKeys = 32;      // knob: 8 16 32

constexpr int kBlockQueries = kThreads / kLanesPerQuery;
constexpr int kLaneChannels = ak::kHeadDim / kLanesPerQuery;

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"attention">({
      .grid = {ak::ceil_div(problem.q_len, kBlockQueries), ak::kQHeads, problem.batch},
      .block = kThreads,
  });
}

extern "C" __global__ void __launch_bounds__(kThreads)
    attention(const __grid_constant__ ak::Call call) {
  __shared__ __align__(16) float k_tile[kTileKeys][ak::kHeadDim];
  __shared__ __align__(16) float v_tile[kTileKeys][ak::kHeadDim];

  const int batch = blockIdx.z;
  const int head = blockIdx.y;
  const int kv_head = head / ak::kGroup;
  const int first_token = blockIdx.x * kBlockQueries;
  // The lanes of a query take turns in fours, which keeps them in different banks.
  const int lane = threadIdx.x % kLanesPerQuery;
  const auto channel_of = [lane](int c) { return (c / 4 * kLanesPerQuery + lane) * 4 + c % 4; };

  // Lanes past the last query repeat it, so that every lane of a warp reaches the shuffles.
  const int own_token = first_token + threadIdx.x / kLanesPerQuery;
  const int token = min(own_token, call.q_len - 1);
  const bool warp_has_work = first_token + threadIdx.x / 32 * 32 / kLanesPerQuery < call.q_len;
  const int last_key = token + call.kv_len - call.q_len;
  const int block_keys = min(first_token + kBlockQueries, call.q_len) + call.kv_len - call.q_len;

  float query[kLaneChannels];
  const __nv_bfloat16* q = call.q + call.q_strides.offset(batch, token, head);
  for (int c = 0; c < kLaneChannels; ++c) query[c] = __bfloat162float(q[channel_of(c)]);

  float sum[kLaneChannels] = {};
  float weights = 0;
  float top = -INFINITY;
  const float scale = rsqrtf(ak::kHeadDim);

  for (int first_key = 0; first_key < block_keys; first_key += kTileKeys) {
    const int keys = min(kTileKeys, block_keys - first_key);
    __syncthreads();
    for (int i = threadIdx.x; i < keys * ak::kHeadDim; i += kThreads) {
      const int row = i / ak::kHeadDim;
      const int channel = i % ak::kHeadDim;
      const long long k_at = call.k_strides.offset(batch, first_key + row, kv_head) + channel;
      const long long v_at = call.v_strides.offset(batch, first_key + row, kv_head) + channel;
      k_tile[row][channel] = __bfloat162float(call.k[k_at]);
      v_tile[row][channel] = __bfloat162float(call.v[v_at]);
    }
    __syncthreads();
    if (!warp_has_work) continue;

    for (int row = 0; row < keys; ++row) {
      float dot = 0;
      for (int c = 0; c < kLaneChannels; ++c) dot += query[c] * k_tile[row][channel_of(c)];
      for (int lanes = 1; lanes < kLanesPerQuery; lanes *= 2) {
        dot += __shfl_xor_sync(~0U, dot, lanes);
      }
      if (first_key + row > last_key) continue;

      // Online softmax: the sums so far decay whenever the maximum rises.
      const float logit = dot * scale;
      const float new_top = fmaxf(top, logit);
      const float decay = __expf(top - new_top);
      const float weight = __expf(logit - new_top);
      top = new_top;
      weights = weights * decay + weight;
      for (int c = 0; c < kLaneChannels; ++c) {
        sum[c] = sum[c] * decay + weight * v_tile[row][channel_of(c)];
      }
    }
  }

  if (own_token >= call.q_len) return;
  __nv_bfloat16* out = call.out + call.out_strides.offset(batch, token, head);
  for (int c = 0; c < kLaneChannels; ++c) out[channel_of(c)] = __float2bfloat16(sum[c] / weights);
}
