#pragma once

// The rows that a block works on, the keys that they see, and where those lie.

#include "matrix.cuh"

using Element = ak::Element;

constexpr float kLog2E = 1.44269504f;
constexpr int kDataChunks = ak::kHeadDim * sizeof(Element) / 16;

template <typename T>
__host__ __device__ constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

template <typename T>
__host__ __device__ constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

// Tells the compiler that all lanes have the same value, so that a branch on it never diverges.
__device__ inline int uniform(int value) {
  return __shfl_sync(~0U, value, 0);
}

// A run of the query rows that share a KV head, which is then read once for all of them. Row r of a
// sequence is its token r / kGroup, and head r % kGroup of the group.
struct Rows {
  __device__ int token(unsigned row) const { return first_token + (first + row) / ak::kGroup; }
  __device__ int head(int kv_head, unsigned row) const {
    return kv_head * ak::kGroup + (first + row) % ak::kGroup;
  }

  int first_token;  // Of the sequence.
  int first;
  int count;
};

// Where a key lies in its sequence's cache.
struct KeyPlace {
  int page;
  int slot;
};

struct Tile {
  // All of a sequence's rows.
  __device__ static Tile of_sequence(const ak::Call& call, int sequence, int kv_head = 0) {
    const int first_token = call.q_starts[sequence];
    const int q_len = call.q_starts[sequence + 1] - first_token;
    const int kv_len = call.kv_lens[sequence];
    return {{first_token, 0, q_len * ak::kGroup}, sequence, kv_head, kv_len, kv_len - q_len};
  }

  __device__ int position(unsigned row) const { return (rows.first + row) / ak::kGroup + cached; }

  // A row sees the keys from first_key to end_key - 1. Neither falls from one row to the next.
  __device__ int first_key(const ak::Call& call, int row = 0) const {
    return max(position(row) - call.window_left, 0);
  }
  __device__ int end_key(const ak::Call& call, int row) const {
    return max(min(position(row) + call.window_right + 1, kv_len), 0);
  }
  __device__ int end_key(const ak::Call& call) const { return end_key(call, rows.count - 1); }
  __device__ int keys(const ak::Call& call) const { return end_key(call) - first_key(call); }

  __device__ KeyPlace look_up(const ak::Call& call, unsigned key) const {
    const unsigned entry = key / call.page_size;
    return {call.page_table[call.table_layout.offset(sequence, entry)],
            static_cast<int>(key - entry * call.page_size)};
  }

  __device__ long long offset_in(const ak::CacheLayout& layout, KeyPlace place) const {
    return layout.offset(sequence, place.page, place.slot, kv_head);
  }

  __device__ const Element* cache_row(const ak::Call& call, bool is_value, KeyPlace place) const {
    return is_value ? call.v + offset_in(call.v_layout, place)
                    : call.k + offset_in(call.k_layout, place);
  }

  // The whole block starts the copies, which join its next group. Rows past the last are zeros.
  template <int kRows>
  __device__ void copy_queries(const ak::Call& call, Matrix<kRows>& to,
                               int threads = blockDim.x) const {
#pragma unroll 2
    for (unsigned i = threadIdx.x; i < kRows * kDataChunks; i += threads) {
      const int row = i / kDataChunks;
      const int chunk = i % kDataChunks;
      const int source = min(row, rows.count - 1);
      const long long at = call.q_layout.offset(rows.token(source), rows.head(kv_head, source));
      ptx::cp_async_zfill(to.address(row, chunk), call.q + at + chunk * 8, row < rows.count);
    }
  }

  Rows rows;
  int sequence;
  int kv_head;
  int kv_len;
  int cached;  // The position of the sequence's first query.
};

// kThreads neighbouring threads start to copy rows that lie anywhere.
template <int kThreads, int kRows, typename AddressOf>
__device__ void gather_rows(const Matrix<kRows>& to, AddressOf address_of) {
  constexpr int kRowThreads = kRowChunks;
  constexpr int kRowStep = kThreads / kRowThreads;
  const int first_row = threadIdx.x % kThreads / kRowThreads;
  // ptxas puts three idle instructions between a read of shared memory and the next copy.
  // Heads of 256 leave registers for fewer addresses.
  constexpr int kAtOnce = smaller(kRows / kRowStep, ak::kHeadDim > 128 ? 2 : 4);
#pragma unroll
  for (int first = 0; first < kRows; first += kAtOnce * kRowStep) {
    const Element* rows[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) rows[i] = address_of(first_row + first + i * kRowStep);
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
#pragma unroll
      for (int left = 0; left < kDataChunks; left += kRowThreads) {
        const int chunk = left + threadIdx.x % kRowThreads;
        if (chunk >= kDataChunks) continue;
        ptx::cp_async(to.address(first_row + first + i * kRowStep, chunk), rows[i] + chunk * 8);
      }
    }
  }
}
