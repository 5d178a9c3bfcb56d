#pragma once

// The arithmetic for a single query: the four heads of a group against 16 keys at a time.
//
// The MMAs are transposed: S^T = K Q^T and O^T = V^T P^T, with head h in column 2h.
// So lane 4g + t works for head t alone, and uses only the even elements of an accumulator.

#include "decode_accumulator.cuh"

namespace single {

using decode::kStepKeys;
using decode::Partial;

constexpr int kHeads = 4;

// One warp's attention over the keys that it is shown.
class Accumulator {
 public:
  __device__ explicit Accumulator(const Matrix<kHeads>& q) {
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 32; ++i) {
      load_matrices(queries_[i], q.address(lane_ % 8 / 2, 4 * i + lane_ / 8));
    }
  }

  // Only the first `visible` of these keys count.
  __device__ void weigh(const Matrix<kStepKeys>& keys, int visible) {
    float even[4] = {};  // Two chains of MMAs, each half as long as one would be.
    float odd[4] = {};
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 32; ++i) {
      uint32_t first[4];
      uint32_t second[4];
      load_matrices(first, keys.fragment_address(0, 2 * i));
      load_matrices(second, keys.fragment_address(0, 2 * i + 1));
      mma(even, first, queries_[i][0], queries_[i][1]);
      mma(odd, second, queries_[i][2], queries_[i][3]);
    }
    float logits[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float score = even[2 * half] + odd[2 * half];
      logits[half] = lane_ / 4 + 8 * half < visible ? score * kLogitScale : -INFINITY;
    }
    const float highest = fmaxf(logits[0], logits[1]);
    if (__any_sync(~0U, highest > max_ + kMostLag)) raise_maximum(highest);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      p_[half] = transpose_matrix(pack_bf16(fast_exp2(logits[half] - max_), 0.0f));
    }
    // An MMA with ones sums P over all lanes.
    const uint32_t ones[4] = {kTwoOnes, kTwoOnes, kTwoOnes, kTwoOnes};
    mma(total_, ones, p_[0], p_[1]);
  }

  __device__ void add(const Matrix<kStepKeys>& values) {
    uint32_t v[ak::kHeadDim / 16][4];
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) {
      load_matrices_transposed(v[i], values.key_fragment_address(0, i));
    }
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 16; ++i) mma(o_ + 4 * i, v[i], p_[0], p_[1]);
  }

  __device__ void store(Partial* partials) const {
    Partial& partial = partials[lane_ % 4];
    if (lane_ < kHeads) partial.scale = make_float4(max_, total_[0], 0.0f, 0.0f);
    float* const channels = reinterpret_cast<float*>(partial.sum) + lane_ / 4;
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 8; ++i) channels[8 * i] = o_[2 * i];
  }

 private:
  // How far, in base 2, the maximum may lag behind the true one. The final division cancels it.
  static constexpr float kMostLag = 8.0f;
  static constexpr uint32_t kTwoOnes = 0x3F803F80;  // In bf16.

  __device__ void raise_maximum(float highest) {
    float top = fmaxf(max_, highest);
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) {
      top = fmaxf(top, __shfl_xor_sync(~0U, top, distance));
    }
    const float decay = fast_exp2(max_ - top);
    max_ = top;
    total_[0] *= decay;
#pragma unroll
    for (int i = 0; i < ak::kHeadDim / 4; i += 2) o_[i] *= decay;
  }

  const int lane_ = threadIdx.x % 32;
  uint32_t queries_[ak::kHeadDim / 32][4];
  uint32_t p_[2];
  float o_[ak::kHeadDim / 4] = {};
  float total_[4] = {};
  float max_ = kNoLogit;
};

}  // namespace single
