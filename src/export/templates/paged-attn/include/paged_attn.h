/* Attention of packed queries on a paged cache, forward. target/note.md has the formula.
 * Every function may be called from any thread, and works on that thread's current GPU. */
#ifndef PAGED_ATTN_H
#define PAGED_ATTN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
  PAGED_ATTN_OK = 0,
  PAGED_ATTN_INVALID_ARGUMENT = 1,
  PAGED_ATTN_WRONG_GPU = 2, /* None, or not the kind that the kernel was exported for. */
  PAGED_ATTN_CUDA_ERROR = 3
} paged_attn_status;

/* What was fixed when the kernel was exported. */
typedef struct {
  int64_t q_heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t is_fp16;    /* Otherwise q, k, v and out are bf16. */
  int64_t capability; /* 90 for compute capability 9.0 */
  const char* kernel_hash;
} paged_attn_info;

/* The head_dim values of a row of q, k or v are contiguous, and start on a 16-byte boundary.
 * Strides are in elements: multiples of 8, from 0. */
typedef struct {
  const void* data;
  int64_t sequence_stride; /* 0 for a pool of pages that all sequences draw from. */
  int64_t page_stride;
  int64_t slot_stride;
  int64_t head_stride;
} paged_attn_cache;

/* Sequence s has tokens q_starts[s] to q_starts[s + 1] - 1, and kv_lens[s] keys. Its key j is in
 * slot j % page_size of page page_table[s * table_stride + j / page_size].
 *
 * Those three arrays are read only on the GPU, so a captured graph follows their contents. Nothing
 * checks them: they must keep to the bounds given here. */
typedef struct {
  int64_t batch;
  int64_t tokens; /* Those from q_starts[batch] on are padding, and get zeros. */
  int64_t max_q_len;
  int64_t max_kv_len;
  int64_t pages;
  int64_t page_size;   /* 1 to 1,024. */
  int64_t table_width; /* If it is 1, page_size is ignored: a sequence's page is as long as it. */
  int64_t table_stride;

  /* The last query is at the last key. A query sees this many keys before and after its own, or all
   * if -1. Causal attention has -1 and 0. */
  int64_t window_left;
  int64_t window_right;
  double scale;   /* Positive. */
  double softcap; /* 0 for none. */

  const void* q; /* [tokens, q_heads, head_dim] */
  int64_t q_token_stride;
  int64_t q_head_stride;
  paged_attn_cache k;
  paged_attn_cache v;
  const int32_t* page_table;

  /* These are dense, and start on 128-byte boundaries. Outputs overlap nothing else. */
  const int32_t* q_starts; /* [batch + 1], from 0 */
  const int32_t* kv_lens;  /* [batch] */
  const float* sinks;      /* [q_heads], or NULL */
  void* out;               /* [tokens, q_heads, head_dim] */
  float* lse;              /* [q_heads, tokens], or NULL */
} paged_attn_problem;

const paged_attn_info* paged_attn_describe(void);

/* The scratch memory that paged_attn_forward needs for this problem. It reads no tensor. */
paged_attn_status paged_attn_scratch_bytes(const paged_attn_problem* problem, size_t* bytes);

/* Queues the call on `stream`, a cudaStream_t, which may be capturing a graph.
 *
 * `scratch` starts on a 256-byte boundary and may hold anything, and no call that can run at the
 * same time may share it. Not for use after cudaDeviceReset. */
paged_attn_status paged_attn_forward(const paged_attn_problem* problem, void* scratch,
                                     size_t scratch_bytes, void* stream);

/* Why this thread's latest failed call failed, and the fix. Valid until its next call. */
const char* paged_attn_last_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
