/* Prefill, chunk, draft and decode through the C header, checked on the host. Every buffer is an
 * allocation of its exact size, so compute-sanitizer sees any access past it. */
#include <math.h>
#include <string.h>

#include "gqa_attn.h"
#include "require.h"

typedef struct {
  uint16_t* host;
  void* device;
  size_t bytes;
  gqa_attn_strides strides;
} tensor;

static double value_at(const tensor* t, int64_t batch, int64_t token, int64_t head, int64_t c) {
  const gqa_attn_strides s = t->strides;
  const uint32_t bits = (uint32_t)t->host[batch * s.batch + token * s.token + head * s.head + c]
                        << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static tensor random_tensor(int64_t batch, int64_t tokens, int64_t heads, int64_t dim) {
  static uint64_t state = 1;
  const int64_t count = batch * tokens * heads * dim;
  tensor t = {malloc(2 * count), NULL, 2 * count, {tokens * heads * dim, heads * dim, dim}};
  for (int64_t i = 0; i < count; ++i) {
    state = state * 6364136223846793005ULL + 1;
    t.host[i] = (state >> 48 & 0x80FF) | 0x3F00; /* From 0.5 to 2, of either sign. */
  }
  CUDA(cudaMalloc(&t.device, t.bytes));
  CUDA(cudaMemcpy(t.device, t.host, t.bytes, cudaMemcpyHostToDevice));
  return t;
}

static double row_error(const gqa_attn_problem* p, const tensor t[4], int64_t batch, int64_t token,
                        int64_t head) {
  const int64_t kv_head = head / (p->q_heads / p->kv_heads);
  double sum[128] = {0}, weights = 0, error = 0, norm = 0;
  for (int64_t key = 0; key <= token + p->kv_len - p->q_len; ++key) {
    double dot = 0;
    for (int c = 0; c < p->head_dim; ++c) {
      dot += value_at(&t[0], batch, token, head, c) * value_at(&t[1], batch, key, kv_head, c);
    }
    const double weight = exp(dot / sqrt(p->head_dim));
    weights += weight;
    for (int c = 0; c < p->head_dim; ++c)
      sum[c] += weight * value_at(&t[2], batch, key, kv_head, c);
  }
  for (int c = 0; c < p->head_dim; ++c) {
    error += pow(value_at(&t[3], batch, token, head, c) - sum[c] / weights, 2);
    norm += pow(sum[c] / weights, 2);
  }
  return sqrt(error / norm);
}

static void attend(int64_t batch, int64_t q_len, int64_t kv_len) {
  const gqa_attn_info* info = gqa_attn_describe();
  tensor t[4] = {random_tensor(batch, q_len, info->q_heads, info->head_dim),
                 random_tensor(batch, kv_len, info->kv_heads, info->head_dim),
                 random_tensor(batch, kv_len, info->kv_heads, info->head_dim),
                 random_tensor(batch, q_len, info->q_heads, info->head_dim)};
  const gqa_attn_problem p = {batch,          q_len,          kv_len,       info->q_heads,
                              info->kv_heads, info->head_dim, t[0].strides, t[1].strides,
                              t[2].strides,   t[3].strides};
  size_t bytes = 0;
  void* scratch = NULL;
  REQUIRE(gqa_attn_scratch_bytes(&p, &bytes) == GQA_ATTN_OK);
  if (bytes > 0) {
    CUDA(cudaMalloc(&scratch, bytes));
    CUDA(cudaMemset(scratch, 0xFF, bytes));
    REQUIRE(gqa_attn_forward(&p, t[0].device, t[1].device, t[2].device, t[3].device, scratch,
                             bytes - 1, NULL) == GQA_ATTN_INVALID_ARGUMENT);
  }
  const gqa_attn_status status = gqa_attn_forward(&p, t[0].device, t[1].device, t[2].device,
                                                  t[3].device, scratch, bytes, NULL);
  if (status != GQA_ATTN_OK) puts(gqa_attn_last_error());
  REQUIRE(status == GQA_ATTN_OK);
  CUDA(cudaMemcpy(t[3].host, t[3].device, t[3].bytes, cudaMemcpyDeviceToHost));

  double worst = 0;
  for (int64_t i = 0; i <= 8; ++i) {
    const double error =
        row_error(&p, t, i * (batch - 1) / 8, i * (q_len - 1) / 8, i * (p.q_heads - 1) / 8);
    REQUIRE(error <= 0.01);
    worst = fmax(worst, error);
  }
  printf("batch %d, %d queries, %d keys: %zu bytes of scratch, error %.2f%%\n", (int)batch,
         (int)q_len, (int)kv_len, bytes, worst * 100);
  CUDA(cudaFree(scratch));
  for (int i = 0; i < 4; ++i) {
    CUDA(cudaFree(t[i].device));
    free(t[i].host);
  }
}

int main(void) {
  skip_without_gpu(gqa_attn_describe()->capability);
  const int sizes[][3] = {{1, 1, 1},     {1, 2048, 2048}, {2, 301, 301}, {1, 200, 1501},
                          {1, 33, 3001}, {2, 4, 4099},    {1, 1, 2048},  {1, 1, 5001},
                          {1, 1, 33001}, {5, 1, 777},     {300, 1, 37}};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; ++i) {
    attend(sizes[i][0], sizes[i][1], sizes[i][2]);
  }
  return 0;
}
