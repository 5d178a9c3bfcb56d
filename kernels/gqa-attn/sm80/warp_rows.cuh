#pragma once

// Attention's arithmetic, for the dense kernel and the paged one: one warp's rows against one block
// of keys at a time.

#include "matrix.cuh"

// The maximum of a row that has seen no key. Finite, so that differences are never NaN.
constexpr float kNoLogit = -3e38f;

template <typename Element, int kRows, int kKeys>
class WarpRows {
 public:
  __device__ explicit WarpRows(int first_row) : first_row_(first_row) {}

  template <int kTileRows>
  __device__ void compute_scores(const Matrix<kTileRows>& q, const Matrix<kKeys>& keys) {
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
      for (int key = 0; key < kKeys; key += 16) {
        uint32_t k[4];
        ptx::ldmatrix_x4(k, keys.key_fragment_address(key, step));
#pragma unroll
        for (int s = 0; s < kSlabs; ++s) {
          ptx::mma<Element>(slabs_[s].scores + key / 2, queries[s], k[0], k[1]);
          ptx::mma<Element>(slabs_[s].scores + key / 2 + 4, queries[s], k[2], k[3]);
        }
      }
    }
  }

  // `scale` is positive, and turns a score into a logit in base 2.
  __device__ void compute_p(float scale) {
#pragma unroll
    for (Slab& slab : slabs_) slab.compute_p(scale);
  }

  __device__ void add_pv(const Matrix<kKeys>& values) {
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
#pragma unroll
      for (int step = 0; step < ak::kHeadDim / 16; ++step) {
        uint32_t v[4];
        ptx::ldmatrix_x4_trans(v, values.fragment_address(key, step));
#pragma unroll
        for (Slab& slab : slabs_) {
          ptx::mma<Element>(slab.o + 8 * step, slab.p[key / 16], v[0], v[1]);
          ptx::mma<Element>(slab.o + 8 * step + 4, slab.p[key / 16], v[2], v[3]);
        }
      }
    }
  }

 protected:
  static constexpr int kSlabs = kRows / 16;

  // P is relative to a maximum that may lag by this many powers of two. The final division
  // cancels it exactly, and most blocks then need no rescaling.
  static constexpr int kLag = 8;
  // In fp16 it always lags by this much more, which keeps small P out of the subnormals.
  static constexpr int kLeastLag = ptx::kIsBf16<Element> ? 0 : 6;

  // The 16 rows of one MMA.
  struct Slab {
    __device__ void compute_p(float scale) {
      float highest[2] = {kNoLogit, kNoLogit};
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        highest[ptx::half_of(i)] = fmaxf(highest[ptx::half_of(i)], scores[i]);
      }
      const float rise = fmaxf(highest[0] * scale - max[0], highest[1] * scale - max[1]);
      if (__any_sync(~0U, rise > kLeastLag + kLag)) raise_maximum(highest, scale);

        // Packed in pairs, an accumulator is already the A operand of the next MMA.
#pragma unroll
      for (int i = 0; i < kKeys / 2; i += 2) {
        const float low = ptx::ex2(fmaf(scores[i], scale, -max[ptx::half_of(i)]));
        const float high = ptx::ex2(fmaf(scores[i + 1], scale, -max[ptx::half_of(i)]));
        sum[ptx::half_of(i)] += low + high;
        p[i / 8][i / 2 % 4] = ptx::pack<Element>(low, high);
      }
    }

    __device__ void raise_maximum(const float (&highest)[2], float scale) {
      float rescale[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float new_max = fmaxf(max[half], ptx::quad_max(highest[half]) * scale - kLeastLag);
        rescale[half] = ptx::ex2(max[half] - new_max);
        sum[half] *= rescale[half];
        max[half] = new_max;
      }
#pragma unroll
      for (int i = 0; i < ak::kHeadDim / 2; ++i) o[i] *= rescale[ptx::half_of(i)];
    }

    float scores[kKeys / 2];
    uint32_t p[kKeys / 16][4];
    float o[ak::kHeadDim / 2] = {};
    float max[2] = {kNoLogit, kNoLogit};
    float sum[2] = {};  // This lane's share of the sum of P.
  };

  __device__ int row_of(int slab, int half) const {
    return first_row_ + 16 * slab + 8 * half + lane_ / 4;
  }

  const int lane_ = threadIdx.x % 32;
  const int first_row_;
  Slab slabs_[kSlabs];
};
