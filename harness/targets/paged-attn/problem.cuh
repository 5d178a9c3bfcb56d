#pragma once

#include <autokernel/parameters.cuh>

namespace ak {

// Query head h reads KV head h / kGroup.
constexpr int kGroup = kQHeads / kKvHeads;

// A window or a page that no sequence outgrows.
constexpr int kUnlimited = 1 << 29;

// Offsets are in elements. A row's kHeadDim values are contiguous, and start on a 16-byte boundary.
struct QueryLayout {
  long long first;
  long long token;
  long long head;

  __host__ __device__ constexpr long long offset(int token_index, int head_index) const {
    return first + token_index * token + head_index * head;
  }
};

// `sequence` is 0 for a pool of pages, and otherwise each sequence has a cache of its own.
struct CacheLayout {
  long long first;
  long long sequence;
  long long page;
  long long slot;
  long long head;
  long long end;  // Every row lies before it.

  __host__ __device__ constexpr long long offset(int sequence_index, int page_index, int slot_index,
                                                 int head_index) const {
    return first + sequence_index * sequence + page_index * page + slot_index * slot +
           head_index * head;
  }
};

// Rows start on 4-byte boundaries only, and may be one and the same.
struct TableLayout {
  long long first;
  long long sequence;

  __host__ __device__ constexpr long long offset(int sequence_index, int entry) const {
    return first + sequence_index * sequence + entry;
  }
};

// Sequence s has tokens q_starts[s] to q_starts[s + 1] - 1 of q, and kv_lens[s] keys. Its key j is
// in slot j % page_size of page page_table[table_layout.offset(s, j / page_size)].
//
// Its query i is at position p = i + kv_len - q_len, and sees those of keys p - window_left to
// p + window_right that exist. Causal attention has kUnlimited and 0.
//
// out is [tokens, kQHeads, kHeadDim] and lse [kQHeads, tokens], both dense.
struct Problem {
  int batch;
  int tokens;      // At least q_starts[batch]. q_starts[0] is 0.
  int max_q_len;   // No sequence has more queries,
  int max_kv_len;  // nor more keys.
  int page_size;
  int window_left;
  int window_right;
  int has_sinks;
  float scale;    // Positive.
  float softcap;  // Positive, or 0 for none.
  QueryLayout q_layout;
  CacheLayout k_layout;
  CacheLayout v_layout;
  TableLayout table_layout;
};

}  // namespace ak
