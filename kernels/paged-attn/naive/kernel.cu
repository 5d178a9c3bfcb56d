// Paged attention in portable CUDA C++, written to be read. A thread takes some channels of one
// output row, and walks that row's keys alone.
#include <autokernel/kernel.cuh>

constexpr int kThreads = 128;  // knob: 32 64 128 256
constexpr int kChannels = 32;  // knob: 8 16 32

constexpr int kRowThreads = ak::kHeadDim / kChannels;

struct alignas(16) Chunk {
  ak::Element values[8];
};

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  plan.launch<"attention">({
      .grid = ak::ceil_div(1LL * problem.tokens * ak::kQHeads * kRowThreads, kThreads),
      .block = kThreads,
  });
}

// The last sequence that starts at or before the token. For a padding token that is `batch`.
__device__ int find_sequence(const ak::Call& call, int token) {
  int sequence = 0;
  for (int step = 1 << 30; step > 0; step /= 2) {
    if (step <= call.batch - sequence && call.q_starts[sequence + step] <= token) sequence += step;
  }
  return sequence;
}

__device__ float dot(const ak::Element* a, const ak::Element* b) {
  float sums[8] = {};
  for (int i = 0; i < ak::kHeadDim / 8; ++i) {
    const Chunk left = reinterpret_cast<const Chunk*>(a)[i];
    const Chunk right = reinterpret_cast<const Chunk*>(b)[i];
    for (int j = 0; j < 8; ++j) sums[j] += float(left.values[j]) * float(right.values[j]);
  }
  for (int j = 1; j < 8; ++j) sums[0] += sums[j];
  return sums[0];
}

extern "C" __global__ void __launch_bounds__(kThreads)
    attention(const __grid_constant__ ak::Call call) {
  const long long thread = 1LL * blockIdx.x * kThreads + threadIdx.x;
  const int first_channel = thread % kRowThreads * kChannels;
  const long long row = thread / kRowThreads;
  const int head = row % ak::kQHeads;
  const int token = row / ak::kQHeads;
  if (token >= call.tokens) return;

  float sum[kChannels] = {};
  float weights = 0;
  float top = -INFINITY;
  if (const int sequence = find_sequence(call, token); sequence < call.batch) {
    const int kv_head = head / ak::kGroup;
    const int kv_len = call.kv_lens[sequence];
    const int position = token - call.q_starts[sequence + 1] + kv_len;
    const int first_key = max(position - call.window_left, 0);
    const int last_key = min(position + call.window_right, kv_len - 1);
    const ak::Element* q = call.q + call.q_layout.offset(token, head);
    if (call.has_sinks) {
      top = call.sinks[head];
      weights = 1;
    }
    for (int key = first_key; key <= last_key; ++key) {
      const int page = call.page_table[call.table_layout.offset(sequence, key / call.page_size)];
      const int slot = key % call.page_size;
      const ak::Element* k = call.k + call.k_layout.offset(sequence, page, slot, kv_head);
      const ak::Element* v = call.v + call.v_layout.offset(sequence, page, slot, kv_head);
      float logit = dot(q, k) * call.scale;
      if (call.softcap > 0) logit = call.softcap * tanhf(logit / call.softcap);

      // Online softmax: the sums so far decay whenever the maximum rises.
      const float new_top = fmaxf(top, logit);
      const float decay = __expf(top - new_top);
      const float weight = __expf(logit - new_top);
      top = new_top;
      weights = weights * decay + weight;
      for (int c = 0; c < kChannels; c += 8) {
        const Chunk chunk = *reinterpret_cast<const Chunk*>(v + first_channel + c);
        for (int j = 0; j < 8; ++j)
          sum[c + j] = sum[c + j] * decay + weight * float(chunk.values[j]);
      }
    }
  }

  ak::Element* out = call.out + row * ak::kHeadDim + first_channel;
  for (int c = 0; c < kChannels; ++c) out[c] = weights > 0 ? sum[c] / weights : 0.0f;
  if (first_channel == 0) call.lse[1LL * head * call.tokens + token] = top + logf(weights);
}
