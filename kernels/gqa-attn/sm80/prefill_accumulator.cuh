#pragma once

// Prefill's mask and output.

#include "query_tile.cuh"

namespace prefill {

constexpr int kWarps = 4;       // knob: 2 4 8
constexpr int kWarpRows = 32;   // knob: 16 32
constexpr int kBlockKeys = 64;  // knob: 32 64 128
constexpr int kTileRows = kWarps * kWarpRows;

using Tile = QueryTile<kTileRows>;

class Accumulator : public WarpRows<__nv_bfloat16, kWarpRows, kBlockKeys> {
 public:
  __device__ Accumulator() : WarpRows(ptx::warp_index() * kWarpRows) {}

  __device__ void mask(const Tile& tile, int first_key) {
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) {
#pragma unroll
      for (int i = 0; i < kBlockKeys / 2; ++i) {
        const int visible =
            tile.keys_seen_by(row_of(s, ptx::half_of(i))) - first_key - lane_ % 4 * 2;
        if (ptx::column_of(i) >= visible) slabs_[s].scores[i] = -INFINITY;
      }
    }
  }

  // Goes through the warp's own rows of `staging`, so that global memory gets 16 bytes a lane.
  __device__ void store(const Tile& tile, Matrix<kTileRows>& staging) const {
    __syncwarp();
#pragma unroll
    for (int s = 0; s < kSlabs; ++s) {
      const Slab& slab = slabs_[s];
      const float scale[2] = {1 / ptx::quad_sum(slab.sum[0]), 1 / ptx::quad_sum(slab.sum[1])};
#pragma unroll
      for (int i = 0; i < ak::kHeadDim / 2; i += 2) {
        uint4& chunk = staging.chunks[staging.place(row_of(s, ptx::half_of(i)), i / 4)];
        reinterpret_cast<uint32_t*>(&chunk)[lane_ % 4] = ptx::cvt_bf16x2(
            slab.o[i] * scale[ptx::half_of(i)], slab.o[i + 1] * scale[ptx::half_of(i)]);
      }
    }
    __syncwarp();
    const int chunk = lane_ % kRowChunks;
    const int end_row = min(first_row_ + kWarpRows, tile.rows);
    for (int row = first_row_ + lane_ / kRowChunks; row < end_row; row += 32 / kRowChunks) {
      __nv_bfloat16* out = tile.call.out + tile.offset(tile.call.out_strides, row);
      reinterpret_cast<uint4*>(out)[chunk] = staging.chunks[staging.place(row, chunk)];
    }
  }
};

}  // namespace prefill
