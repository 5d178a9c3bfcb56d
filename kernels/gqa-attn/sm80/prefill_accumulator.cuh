#pragma once

// Prefill's arithmetic: one warp's rows against one block of keys at a time.

#include "matrix.cuh"

namespace prefill {

constexpr int kWarps = 4;       // knob: 2 4 8
constexpr int kWarpRows = 32;   // knob: 16 32
constexpr int kBlockKeys = 64;  // knob: 32 64 128
constexpr int kTileRows = kWarps * kWarpRows;

// P is relative to a maximum that may lag by this many powers of two. The final division
// cancels it exactly, and most blocks then need no rescaling.
constexpr int kLag = 8;

using Tile = QueryTile<kTileRows>;

class Accumulator {
 public:
  __device__ void compute_scores(const Matrix<kTileRows>& q, const Matrix<kBlockKeys>& keys) {
#pragma unroll
    for (Slab& slab : slabs_) {
#pragma unroll
      for (float& score : slab.scores) score = 0;
    }
#pragma unroll
    for (int step = 0; step < ak::kHeadDim / 16; ++step) {
      uint32_t queries[kSlabs][4];
#pragma unroll
      for (int s = 0; s < kSlabs; ++s) {
        ptx::ldmatrix_x4(queries[s], q.fragment_address(first_row_ + 16 * s, step));
      }
#pragma unroll
      for (int key = 0; key < kBlockKeys; key += 16) {
        uint32_t k[4];
        ptx::ldmatrix_x4(k, keys.key_fragment_address(key, step));
#pragma unroll
        for (int s = 0; s < kSlabs; ++s) {
          ptx::mma_m16n8k16(slabs_[s].scores + key / 2, queries[s], k[0], k[1]);
          ptx::mma_m16n8k16(slabs_[s].scores + key / 2 + 4, queries[s], k[2], k[3]);
        }
      }
    }
  }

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

  __device__ void compute_p() {
#pragma unroll
    for (Slab& slab : slabs_) slab.compute_p();
  }

  __device__ void add_pv(const Matrix<kBlockKeys>& values) {
#pragma unroll
    for (int key = 0; key < kBlockKeys; key += 16) {
#pragma unroll
      for (int step = 0; step < ak::kHeadDim / 16; ++step) {
        uint32_t v[4];
        ptx::ldmatrix_x4_trans(v, values.fragment_address(key, step));
#pragma unroll
        for (Slab& slab : slabs_) {
          ptx::mma_m16n8k16(slab.o + 8 * step, slab.p[key / 16], v[0], v[1]);
          ptx::mma_m16n8k16(slab.o + 8 * step + 4, slab.p[key / 16], v[2], v[3]);
        }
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

 private:
  static constexpr int kSlabs = kWarpRows / 16;

  // The 16 rows of one MMA.
  struct Slab {
    __device__ void compute_p() {
      float highest[2] = {kNoLogit, kNoLogit};
#pragma unroll
      for (int i = 0; i < kBlockKeys / 2; ++i) {
        highest[ptx::half_of(i)] = fmaxf(highest[ptx::half_of(i)], scores[i]);
      }
      const float rise =
          fmaxf(highest[0] * kLogitScale - max[0], highest[1] * kLogitScale - max[1]);
      if (__any_sync(~0U, rise > kLag)) raise_maximum(highest);

        // Packed in pairs, an accumulator is already the A operand of the next MMA.
#pragma unroll
      for (int i = 0; i < kBlockKeys / 2; i += 2) {
        const float low = ptx::ex2(fmaf(scores[i], kLogitScale, -max[ptx::half_of(i)]));
        const float high = ptx::ex2(fmaf(scores[i + 1], kLogitScale, -max[ptx::half_of(i)]));
        sum[ptx::half_of(i)] += low + high;
        p[i / 8][i / 2 % 4] = ptx::cvt_bf16x2(low, high);
      }
    }

    __device__ void raise_maximum(const float (&highest)[2]) {
      float rescale[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float new_max = fmaxf(max[half], ptx::quad_max(highest[half]) * kLogitScale);
        rescale[half] = ptx::ex2(max[half] - new_max);
        sum[half] *= rescale[half];
        max[half] = new_max;
      }
#pragma unroll
      for (int i = 0; i < ak::kHeadDim / 2; ++i) o[i] *= rescale[ptx::half_of(i)];
    }

    float scores[kBlockKeys / 2];
    uint32_t p[kBlockKeys / 16][4];
    float o[ak::kHeadDim / 2] = {};
    float max[2] = {kNoLogit, kNoLogit};
    float sum[2] = {};  // This lane's share of the sum of P.
  };

  __device__ int row_of(int slab, int half) const {
    return first_row_ + 16 * slab + 8 * half + lane_ / 4;
  }

  const int lane_ = threadIdx.x % 32;
  const int first_row_ = ptx::warp_index() * kWarpRows;
  Slab slabs_[kSlabs];
};

}  // namespace prefill
