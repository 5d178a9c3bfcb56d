#pragma once

// The rows that a block works on, and how they reach shared memory.

#include "common.cuh"
#include "matrix.cuh"

// kThreads neighbouring threads start to copy `rows` rows, and fill the rest with zeros.
template <int kThreads, int kRows>
__device__ void copy_rows(Matrix<kRows>& to, const __nv_bfloat16* from, long long stride,
                          int rows) {
  const int chunk = threadIdx.x % kRowChunks;
  const int first_row = threadIdx.x % kThreads / kRowChunks;
  from += first_row * stride + chunk * 8;
#pragma unroll
  for (int i = 0; i < kRows; i += kThreads / kRowChunks) {
    ptx::cp_async_zfill(to.address(first_row + i, chunk), from + i * stride, first_row + i < rows);
  }
}

// A batch can be longer than grid.y may be, so it is folded over y and z. Blocks past it return.
__host__ __device__ inline ak::Dim grid_over_batch(long long blocks_per_entry, int batch) {
  const int folds = ak::ceil_div(batch, 65535);
  return {blocks_per_entry, ak::ceil_div(batch, folds), folds};
}

__device__ inline int batch_index() {
  return blockIdx.z * gridDim.y + blockIdx.y;
}

// A run of the queries that share a KV head, which is then read once for all of them. Row r of a
// KV head is token r / kGroup and head r % kGroup of its group.
template <int kRows>
struct QueryTile {
  __host__ __device__ static int tiles_per_head(const ak::Problem& problem) {
    return ak::ceil_div(problem.q_len * ak::kGroup, kRows);
  }

  // The last rows see the most keys, so they come first.
  __device__ QueryTile(const ak::Call& call, unsigned index)
      : call(call),
        kv_head(index % ak::kKvHeads),
        first((tiles_per_head(call) - 1 - index / ak::kKvHeads) * kRows),
        rows(min(kRows, call.q_len * ak::kGroup - first)) {}

  __device__ int token(unsigned row) const { return (first + row) / ak::kGroup; }

  __device__ int keys_seen_by(int row) const { return token(row) + call.kv_len - call.q_len + 1; }

  __device__ long long offset(const ak::Strides& strides, unsigned row) const {
    const int head = kv_head * ak::kGroup + (first + row) % ak::kGroup;
    return strides.offset(batch_index(), token(row), head);
  }

  template <int kThreads>
  __device__ void copy_queries(Matrix<kRows>& to) const {
    for (unsigned i = threadIdx.x; i < kRows * kRowChunks; i += kThreads) {
      const int row = i / kRowChunks;
      const int chunk = i % kRowChunks;
      ptx::cp_async_zfill(to.address(row, chunk), call.q + offset(call.q_strides, row) + chunk * 8,
                          row < rows);
    }
    ptx::cp_async_commit_group();
  }

  // Makes one group of copies, which is empty if `key` is outside the cache.
  template <int kThreads, int kKeys>
  __device__ void copy_keys(Matrix<kKeys>& to, const __nv_bfloat16* tensor,
                            const ak::Strides& strides, int key) const {
    if (key >= 0 && key < call.kv_len) {
      copy_rows<kThreads>(to, tensor + strides.offset(batch_index(), key, kv_head), strides.token,
                          call.kv_len - key);
    }
    ptx::cp_async_commit_group();
  }

  const ak::Call& call;
  int kv_head;
  int first;
  int rows;
};
