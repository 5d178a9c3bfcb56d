/* Every refusal comes before the GPU is touched. Run it with none visible. */
#include <string.h>

#include "gqa_attn.h"
#include "require.h"

static _Alignas(128) char memory[256];

static gqa_attn_problem good_problem(void) {
  const gqa_attn_info* info = gqa_attn_describe();
  const gqa_attn_strides strides = {1 << 24, 1 << 16, 128};
  return (gqa_attn_problem){
      2, 3, 5, info->q_heads, info->kv_heads, info->head_dim, strides, strides, strides, strides};
}

static int fails_with(gqa_attn_status status, const char* message, gqa_attn_problem problem,
                      const void* k) {
  const gqa_attn_status got = gqa_attn_forward(&problem, memory, k, memory, memory, NULL, 0, NULL);
  puts(gqa_attn_last_error());
  return got == status && strstr(gqa_attn_last_error(), message) != NULL;
}

#define REFUSES(change, message)                                              \
  do {                                                                        \
    gqa_attn_problem problem = good_problem();                                \
    problem.change;                                                           \
    REQUIRE(fails_with(GQA_ATTN_INVALID_ARGUMENT, message, problem, memory)); \
  } while (0)

int main(void) {
  REFUSES(q_heads = 1000, "--set q_heads=1000");
  REFUSES(kv_heads = 0, "kv_heads is 0");
  REFUSES(head_dim = 96, "head_dim is 96");
  REFUSES(batch = 0, "batch >= 1");
  REFUSES(q_len = -1, "1 <= q_len");
  REFUSES(q_len = 6, "q_len <= kv_len");
  REFUSES(kv_len = (1LL << 32) + 5, "2^30 rows");
  REFUSES(batch = INT64_MAX, "2^30 rows");
  REFUSES(q.token = 4104, "q has a stride of 4104");
  REFUSES(k.batch = 0, "k has a stride of 0");
  REFUSES(v.token = -1024, "v has a stride of -1024");
  REFUSES(out.batch = 1LL << 39, "out has a stride");
  REQUIRE(fails_with(GQA_ATTN_INVALID_ARGUMENT, "k is null", good_problem(), NULL));
  REQUIRE(fails_with(GQA_ATTN_INVALID_ARGUMENT, "128-byte boundary", good_problem(), memory + 16));
  size_t bytes = 0;
  REQUIRE(gqa_attn_scratch_bytes(NULL, &bytes) == GQA_ATTN_INVALID_ARGUMENT);

  gqa_attn_problem one_query = good_problem();
  one_query.q_len = 1;
  one_query.q.token = 7;
  REQUIRE(fails_with(GQA_ATTN_WRONG_GPU, "nvidia-smi", one_query, memory));
  return 0;
}
