#pragma once

// Decode's arithmetic: 16 rows against 16 keys at a time.

#include "decode_merge.cuh"
#include "matrix.cuh"

namespace decode {

constexpr int kStepKeys = 16;

// One warp's attention over the keys that it is shown.
class Accumulator {
 public:
  __device__ explicit Accumulator(const Matrix<kRows>& q) {
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      load_matrices(queries_[i], q.fragment_address(0, i));
    }
  }

  // `visible` is the number of these keys that each of the thread's two rows sees.
  __device__ void compute_p(const Matrix<kStepKeys>& keys, const int (&visible)[2]) {
    float scores[8] = {};
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      uint32_t k[4];
      load_matrices(k, keys.key_fragment_address(0, i));
      mma(scores, queries_[i], k[0], k[1]);
      mma(scores + 4, queries_[i], k[2], k[3]);
    }
    float top[2] = {top_[0], top_[1]};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const bool is_visible = column_of(i) + lane_ % 4 * 2 < visible[half_of(i)];
      scores[i] = is_visible ? scores[i] * kLogitScale : -INFINITY;
      top[half_of(i)] = fmaxf(top[half_of(i)], scores[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      top[half] = row_max(top[half]);
      rescale_[half] = fast_exp2(top_[half] - top[half]);
      top_[half] = top[half];
      total_[half] *= rescale_[half];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float low = fast_exp2(scores[2 * i] - top[i % 2]);
      const float high = fast_exp2(scores[2 * i + 1] - top[i % 2]);
      total_[i % 2] += low + high;
      p_[i] = pack_bf16(low, high);
    }
  }

  __device__ void add_pv(const Matrix<kStepKeys>& values) {
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 2; ++i) o_[i] *= rescale_[half_of(i)];
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      uint32_t v[4];
      load_matrices_transposed(v, values.fragment_address(0, i));
      mma(o_ + 8 * i, p_, v[0], v[1]);
      mma(o_ + 8 * i + 4, p_, v[2], v[3]);
    }
  }

  __device__ void store(Partial* partials, int rows) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane_ / 4 + 8 * half;
      const float total = row_sum(total_[half]);
      if (row >= rows) continue;
      auto* pairs = reinterpret_cast<float2*>(partials[row].sum) + lane_ % 4;
#pragma unroll
      for (int i = 2 * half; i < ak::kHeadDim / 2; i += 4) pairs[i / 4 * 4] = {o_[i], o_[i + 1]};
      if (lane_ % 4 == 0) partials[row].scale = {top_[half], total};
    }
  }

 private:
  const int lane_ = threadIdx.x % 32;
  uint32_t queries_[ak::kHeadDim / 16][4];
  uint32_t p_[4];
  float o_[ak::kHeadDim / 2] = {};
  float top_[2] = {kNoLogit, kNoLogit};
  float total_[2] = {};
  float rescale_[2];
};

}  // namespace decode
