#pragma once

// Decode's arithmetic: 4, 8 or 16 query rows against 16 keys at a time.
//
// The MMAs are transposed, S^T = K Q^T and O^T = V^T P^T, so that the few query rows are padded to
// N = 8 and not to M = 16. Lane 4g + t works for rows t, t + 4 and so on: its j-th row is column
// 2t + j % 2 of MMA j / 2.

#include "decode_loads.cuh"
#include "partial.cuh"

namespace decode {

// One warp's online softmax over the keys that it is shown.
template <int kRows>
class Accumulator {
 public:
  __device__ Accumulator(const Matrix<kRows>& q, const QueryTile<kRows>& tile, int q_len) {
    const int column = lane_ % 8;
#pragma unroll
    for (int n = 0; n < kMmas; ++n) {
      const int row = (8 * n + column % 2 * 4 + column / 2) % kRows;
#pragma unroll
      for (int i = 0; i < ak::kHeadDim / 32; ++i) {
        ptx::ldmatrix_x4(q_[n][i], q.address(row, 4 * i + lane_ / 8));
      }
    }
#pragma unroll
    for (int j = 0; j < kLaneRows; ++j) {
      const int later_tokens = max(q_len - 1 - tile.token(4 * j + lane_ % 4), 0);
      mask_bound_[j] = lane_ / 4 + later_tokens;
      max_[j] = kNoLogit;
    }
  }

  // `keys_left` counts from the first of these keys to the cache's end.
  __device__ void compute_p(const Matrix<kStepKeys>& k, int keys_left) {
    float s[2][kMmas][4] = {};  // Two chains of MMAs, each half as long as one would be.
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      uint32_t fragment[4];
      ptx::ldmatrix_x4(fragment, k.address(lane_ % 16, 2 * i + lane_ / 16));
#pragma unroll
      for (int n = 0; n < kMmas; ++n) {
        ptx::mma_m16n8k16(s[i % 2][n], fragment, q_[n][i / 2][i % 2 * 2],
                          q_[n][i / 2][i % 2 * 2 + 1]);
      }
    }
    float logits[kLaneRows][2];
    bool is_max_stale = false;
#pragma unroll
    for (int j = 0; j < kLaneRows; ++j) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float score = s[0][j / 2][2 * half + j % 2] + s[1][j / 2][2 * half + j % 2];
        logits[j][half] = mask_bound_[j] + 8 * half < keys_left ? score * kLogitScale : -INFINITY;
      }
      is_max_stale |= fmaxf(logits[j][0], logits[j][1]) > max_[j] + kMostLag;
    }
    if (__any_sync(~0U, is_max_stale)) rescale(logits);

    const uint32_t ones[4] = {kTwoOnes, kTwoOnes, kTwoOnes, kTwoOnes};
#pragma unroll
    for (int n = 0; n < kMmas; ++n) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto p = [&](int j) {
          return j < kLaneRows ? ptx::ex2<true>(logits[j][half] - max_[j]) : 0.0f;
        };
        p_[n][half] = ptx::movmatrix_trans(ptx::cvt_bf16x2(p(2 * n), p(2 * n + 1)));
      }
      ptx::mma_m16n8k16(sum_[n], ones, p_[n][0],
                        p_[n][1]);  // Sums P over the keys, with no shuffle.
    }
  }

  __device__ void add_pv(const Matrix<kStepKeys>& v) {
    uint32_t fragments[ak::kHeadDim / 16][4];
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      ptx::ldmatrix_x4_trans(fragments[i],
                             v.address(lane_ % 8 + lane_ / 16 * 8, 2 * i + lane_ / 8 % 2));
    }
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
#pragma unroll
      for (int n = 0; n < kMmas; ++n) {
        ptx::mma_m16n8k16(o_[n] + 4 * i, fragments[i], p_[n][0], p_[n][1]);
      }
    }
  }

  __device__ void store(Partial* rows) const {
#pragma unroll
    for (int j = 0; j < kLaneRows; ++j) {
      Partial& row = rows[4 * j + lane_ % 4];
      if (lane_ < 4) row.max_and_sum = {max_[j], sum_[j / 2][j % 2]};
      float* const channels = reinterpret_cast<float*>(row.o) + lane_ / 4;
#pragma unroll
      for (int i = 0; i < ak::kHeadDim / 8; ++i) channels[8 * i] = o_[j / 2][2 * i + j % 2];
    }
  }

 private:
  static constexpr int kLaneRows = kRows / 4;
  static constexpr int kMmas = ak::ceil_div(kRows, 8);
  // How far, in base 2, the maximum may lag behind the true one. The final division cancels it.
  static constexpr float kMostLag = 8.0f;
  static constexpr uint32_t kTwoOnes = 0x3F803F80;  // In bf16.

  __device__ void rescale(const float (&logits)[kLaneRows][2]) {
#pragma unroll
    for (int j = 0; j < kLaneRows; ++j) {
      float new_max = fmaxf(max_[j], fmaxf(logits[j][0], logits[j][1]));
#pragma unroll
      for (int distance = 4; distance < 32; distance *= 2) {
        new_max = fmaxf(new_max, __shfl_xor_sync(~0U, new_max, distance));
      }
      const float scale = ptx::ex2<true>(max_[j] - new_max);
      max_[j] = new_max;
      sum_[j / 2][j % 2] *= scale;
#pragma unroll
      for (int i = j % 2; i < ak::kHeadDim / 4; i += 2) o_[j / 2][i] *= scale;
    }
  }

  const int lane_ = threadIdx.x % 32;
  uint32_t q_[kMmas][ak::kHeadDim / 32][4];
  uint32_t p_[kMmas][2];
  float o_[kMmas][ak::kHeadDim / 4] = {};
  float sum_[kMmas][4] = {};
  float max_[kLaneRows];
  int mask_bound_[kLaneRows];  // The row sees this lane's first key if more keys are left.
};

}  // namespace decode
