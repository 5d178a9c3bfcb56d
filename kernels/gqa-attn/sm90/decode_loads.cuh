#pragma once

// How decode's queries, keys and values reach shared memory.

#include "common.cuh"

namespace decode {

constexpr int kStepKeys = 16;

template <int kRows>
struct Matrix {
  // The 16-byte chunks of a row are swizzled, so that ldmatrix meets no bank twice.
  __device__ uint32_t address(unsigned row, unsigned chunk) const {
    return ptx::shared_address(chunks) + (row * kRowChunks + (chunk ^ row % 8)) * 16;
  }

  uint4 chunks[kRows * kRowChunks];
};

// Up to kRows of the query rows that share a KV head, which is then read once for all of them.
// Row r of a KV head is token r / kGroup, and head r % kGroup of its group.
template <int kRows>
struct QueryTile {
  __device__ int token(unsigned row) const { return (first_row + row) / ak::kGroup; }
  __device__ int head(unsigned row) const {
    return kv_head * ak::kGroup + (first_row + row) % ak::kGroup;
  }

  // Makes one group of copies. The last warps make them, so the others start on K at once.
  __device__ void load(const ak::Call& call, Matrix<kRows>& to) const {
#pragma unroll 1
    for (unsigned i = blockDim.x - 1 - threadIdx.x; i < kRows * kRowChunks; i += blockDim.x) {
      const int row = i / kRowChunks;
      const int chunk = i % kRowChunks;
      const long long offset = call.q_strides.offset(batch, token(row), head(row));
      ptx::cp_async_zfill(to.address(row, chunk), call.q + offset + chunk * 8, row < rows);
    }
    ptx::cp_async_commit_group();
  }

  int batch;
  int kv_head;
  int first_row;
  int rows;
};

// One warp's walk through K or V of one KV head.
class Stream {
 public:
  __device__ Stream(const __nv_bfloat16* tensor, const ak::Strides& strides, int batch, int kv_head,
                    int first_key, int key_stride)
      : from_(tensor + strides.offset(batch, first_key + row(), kv_head) + chunk() * 8),
        token_stride_(strides.token),
        step_stride_(key_stride * strides.token) {}

  // Makes one group of copies and moves on. `keys_left` counts from this step to the cache's end.
  __device__ void load_step(Matrix<kStepKeys>& to, int keys_left) {
    if (keys_left >= kStepKeys) {
#pragma unroll
      for (int i = 0; i < kStepKeys; i += kRowsAtOnce) {
        ptx::cp_async(to.address(row() + i, chunk()), from_ + i * token_stride_);
      }
    } else if (keys_left > 0) {
#pragma unroll 1
      for (int i = 0; i < kStepKeys; i += kRowsAtOnce) {
        ptx::cp_async_zfill(to.address(row() + i, chunk()), from_ + i * token_stride_,
                            row() + i < keys_left);
      }
    }
    ptx::cp_async_commit_group();
    from_ += step_stride_;
  }

 private:
  static constexpr int kRowsAtOnce = 32 / kRowChunks;

  __device__ static int row() {
    return threadIdx.x % 32 / kRowChunks;
  }
  __device__ static int chunk() {
    return threadIdx.x % kRowChunks;
  }

  const __nv_bfloat16* from_;
  const long long token_stride_;
  const long long step_stride_;
};

}  // namespace decode
