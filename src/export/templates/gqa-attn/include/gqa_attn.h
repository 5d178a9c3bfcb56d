/* Causal grouped-query attention, forward, in bf16: out = softmax(q k^T / sqrt(head_dim)) v.
 * Every function may be called from any thread, and works on that thread's current GPU. */
#ifndef GQA_ATTN_H
#define GQA_ATTN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
  GQA_ATTN_OK = 0,
  GQA_ATTN_INVALID_ARGUMENT = 1,
  GQA_ATTN_WRONG_GPU = 2, /* None, or not the kind that the kernel was exported for. */
  GQA_ATTN_CUDA_ERROR = 3
} gqa_attn_status;

/* What was fixed when the kernel was exported. */
typedef struct {
  int64_t q_heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t capability; /* 90 for compute capability 9.0 */
  const char* kernel_hash;
} gqa_attn_info;

/* In elements: positive multiples of 64. The stride of a dimension of size 1 is ignored. The
 * head_dim values of a row are contiguous. */
typedef struct {
  int64_t batch;
  int64_t token;
  int64_t head;
} gqa_attn_strides;

/* q and out are [batch, q_len, q_heads, head_dim]; k and v are [batch, kv_len, kv_heads, head_dim].
 * Query i sees keys 0 to i + kv_len - q_len, and 1 <= q_len <= kv_len. */
typedef struct {
  int64_t batch;
  int64_t q_len;
  int64_t kv_len;
  int64_t q_heads; /* These three must be those of gqa_attn_describe. */
  int64_t kv_heads;
  int64_t head_dim;
  gqa_attn_strides q;
  gqa_attn_strides k;
  gqa_attn_strides v;
  gqa_attn_strides out;
} gqa_attn_problem;

const gqa_attn_info* gqa_attn_describe(void);

/* The scratch memory that gqa_attn_forward needs for this problem; it may be 0. */
gqa_attn_status gqa_attn_scratch_bytes(const gqa_attn_problem* problem, size_t* bytes);

/* Queues the call on `stream`, a cudaStream_t, which may be capturing a graph.
 *
 * The tensors start on 128-byte boundaries and `scratch` on a 256-byte one, all in this GPU's
 * memory. `out` overlaps neither itself nor anything else. `scratch` may hold anything, and no call
 * that can run at the same time may share it. Not for use after cudaDeviceReset. */
gqa_attn_status gqa_attn_forward(const gqa_attn_problem* problem, const void* q, const void* k,
                                 const void* v, void* out, void* scratch, size_t scratch_bytes,
                                 void* stream);

/* Why this thread's latest failed call failed, and the fix. Valid until its next call. */
const char* gqa_attn_last_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
