#pragma once

// How a finished tile leaves the registers. Each warp stores its own 16 rows, so none waits for
// another.

#include "combine.cuh"
#include "prefill_producer.cuh"
#include "prefill_softmax.cuh"

namespace prefill {

using Output = float[ak::kHeadDim / 2];

class Epilogue {
 public:
  // Does what needs no O, so that it can run while the last MMAs do.
  __device__ Epilogue(const ak::Call& call, const Tile& tile, int warp, const Softmax& softmax)
      : call_(call), tile_(tile), first_row_(warp * 16) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      max_and_sum_[half] = softmax.max_and_sum(half);
      scale_[half] = ptx::rcp(max_and_sum_[half].y);
      ptx::pin(scale_[half]);
    }
  }

  __device__ void store(const Output& o, Panels<16>& staging, const ak::TensorMap& map) const {
    if (__builtin_expect(call_.args[kArgSplits] > 1, 0)) return store_partials(o);
    ptx::cp_async_bulk_wait_group_read<0>();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      uint32_t pairs[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float* pair = &o[8 * i + 2 * j];
        pairs[j] = ptx::cvt_bf16x2(pair[0] * scale_[j % 2], pair[1] * scale_[j % 2]);
      }
      ptx::stmatrix_x4(fragment_address(staging, lane_ % 16, i), pairs);
    }
    // A TMA box is whole tokens.
    if constexpr (16 % kTileHeads == 0) {
      store_by_tma(staging, map);
    } else {
      store_by_lanes(staging);
    }
  }

 private:
  __device__ int token(unsigned row) const {
    return tile_.token + (first_row_ + row) / kTileHeads;
  }
  __device__ int head(unsigned row) const {
    return tile_.head + (first_row_ + row) % kTileHeads;
  }
  __device__ bool exists(int row) const {
    return first_row_ + row < kUsedRows && token(row) < call_.q_len;
  }

  __device__ void store_partials(const Output& o) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane_ / 4 + 8 * half;
      if (!exists(row)) continue;
      Partial& to = combine::partials_of(call_, call_.args[kArgSplits], tile_.batch, token(row),
                                         head(row))[tile_.split];
      float2* const pairs = reinterpret_cast<float2*>(to.o) + lane_ % 4;
#pragma unroll
      for (int i = 2 * half; i < ak::kHeadDim / 2; i += 4) pairs[i / 4 * 4] = {o[i], o[i + 1]};
      if (lane_ % 4 == 0) to.max_and_sum = max_and_sum_[half];
    }
  }

  __device__ void store_by_tma(Panels<16>& staging, const ak::TensorMap& map) const {
    ptx::fence_proxy_async();
    __syncwarp();
    if (!ptx::elect_sync()) return;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      ptx::tma_store(map, int4{panel * kPanelChannels, tile_.head, token(0), tile_.batch},
                     staging[panel]);
      ptx::cp_async_bulk_commit_group();
    }
  }

  __device__ void store_by_lanes(Panels<16>& staging) const {
    // Lane r works out where row r goes.
    const int own_row = lane_ % 16;
    const long long own_offset =
        exists(own_row) ? call_.out_strides.offset(tile_.batch, token(own_row), head(own_row)) : -1;
    const int chunk = lane_ % kRowChunks;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16; i += 32 / kRowChunks) {
      const int row = i + lane_ / kRowChunks;
      const uint4 channels =
          *static_cast<const uint4*>(__cvta_shared_to_generic(chunk_address(staging, row, chunk)));
      const long long offset = __shfl_sync(~0U, own_offset, row);
      if (offset >= 0) reinterpret_cast<uint4*>(call_.out + offset)[chunk] = channels;
    }
  }

  const ak::Call& call_;
  const Tile& tile_;
  const int first_row_;
  const unsigned lane_ = threadIdx.x % 32;
  float2 max_and_sum_[2];
  float scale_[2];
};

}  // namespace prefill
