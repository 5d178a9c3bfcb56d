#pragma once

#include <autokernel/parameters.cuh>

namespace ak {

// Query head h reads KV head h / kGroup.
constexpr int kGroup = kQHeads / kKvHeads;

// In elements. The kHeadDim values of a row are contiguous and start on a 128-byte boundary.
struct Strides {
  long long batch;
  long long token;
  long long head;

  __host__ __device__ constexpr long long offset(int batch_index, int token_index,
                                                 int head_index) const {
    return batch_index * batch + token_index * token + head_index * head;
  }
};

// q and out are [batch, q_len, kQHeads, kHeadDim]; k and v are [batch, kv_len, kKvHeads, kHeadDim].
// Query i sees keys 0 to i + kv_len - q_len, and 1 <= q_len <= kv_len.
struct Problem {
  int batch;
  int q_len;
  int kv_len;
  Strides q_strides;
  Strides k_strides;
  Strides v_strides;
  Strides out_strides;
};

}  // namespace ak
