#pragma once

// Decode's arithmetic: 16 rows against 16 keys at a time.

#include "decode_merge.cuh"
#include "query_tile.cuh"

namespace decode {

constexpr int kStepKeys = 16;

// One warp's attention over the keys that it is shown.
class Accumulator {
 public:
  __device__ explicit Accumulator(const Matrix<kRows>& q) {
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      ptx::ldmatrix_x4(queries_[i], q.fragment_address(0, i));
    }
  }

  // `visible` is the number of these keys that each of the thread's two rows sees.
  __device__ void compute_p(const Matrix<kStepKeys>& keys, const int (&visible)[2]) {
    float scores[8] = {};
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      uint32_t k[4];
      ptx::ldmatrix_x4(k, keys.key_fragment_address(0, i));
      ptx::mma_m16n8k16(scores, queries_[i], k[0], k[1]);
      ptx::mma_m16n8k16(scores + 4, queries_[i], k[2], k[3]);
    }
    float new_max[2] = {max_[0], max_[1]};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const bool is_visible = ptx::column_of(i) + lane_ % 4 * 2 < visible[ptx::half_of(i)];
      scores[i] = is_visible ? scores[i] * kLogitScale : -INFINITY;
      new_max[ptx::half_of(i)] = fmaxf(new_max[ptx::half_of(i)], scores[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      new_max[half] = ptx::quad_max(new_max[half]);
      rescale_[half] = ptx::ex2(max_[half] - new_max[half]);
      max_[half] = new_max[half];
      sum_[half] *= rescale_[half];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float low = ptx::ex2(scores[2 * i] - new_max[i % 2]);
      const float high = ptx::ex2(scores[2 * i + 1] - new_max[i % 2]);
      sum_[i % 2] += low + high;
      p_[i] = ptx::cvt_bf16x2(low, high);
    }
  }

  __device__ void add_pv(const Matrix<kStepKeys>& values) {
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 2; ++i) o_[i] *= rescale_[ptx::half_of(i)];
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      uint32_t v[4];
      ptx::ldmatrix_x4_trans(v, values.fragment_address(0, i));
      ptx::mma_m16n8k16(o_ + 8 * i, p_, v[0], v[1]);
      ptx::mma_m16n8k16(o_ + 8 * i + 4, p_, v[2], v[3]);
    }
  }

  __device__ void store(Partial* partials, int rows) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane_ / 4 + 8 * half;
      const float sum = ptx::quad_sum(sum_[half]);
      if (row >= rows) continue;
      auto* pairs = reinterpret_cast<float2*>(partials[row].o) + lane_ % 4;
#pragma unroll
      for (int i = 2 * half; i < ak::kHeadDim / 2; i += 4) pairs[i / 4 * 4] = {o_[i], o_[i + 1]};
      if (lane_ % 4 == 0) partials[row].max_and_sum = {max_[half], sum};
    }
  }

 private:
  const int lane_ = threadIdx.x % 32;
  uint32_t queries_[ak::kHeadDim / 16][4];
  uint32_t p_[4];
  float o_[ak::kHeadDim / 2] = {};
  float max_[2] = {kNoLogit, kNoLogit};
  float sum_[2] = {};
  float rescale_[2];
};

}  // namespace decode
