#pragma once

// The new token's heads, from the projection's sums to what attention uses.

#include <autokernel/ptx/sm80.cuh>

using ak::Element;

constexpr int kElementBytes = sizeof(Element);

// Of q, k and v side by side, which scratch starts with.
__host__ __device__ inline int projected_width(const ak::Problem& problem) {
  return problem.q_width + 2 * problem.kv_heads * ak::kHeadDim;
}

__device__ inline float* projected_row(const ak::Call& call, int row) {
  return static_cast<float*>(call.scratch) + row * projected_width(call);
}

__device__ inline float warp_sum(float value) {
#pragma unroll
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_xor_sync(~0U, value, lanes);
  return value;
}

// A warp holds one. A lane has every 32nd channel, and so both of each pair that RoPE turns.
struct Head {
  static constexpr int kOwn = ak::kHeadDim / 32;

  __device__ static int channel(int i) { return 32 * i + threadIdx.x % 32; }

  template <typename T>
  __device__ static Head load(const T* from) {
    Head head;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) head.values[i] = from[channel(i)];
    return head;
  }

  template <typename T>
  __device__ void store(T* to) const {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) to[channel(i)] = values[i];
  }

  __device__ float dot(const Head& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) sum += values[i] * other.values[i];
    return warp_sum(sum);
  }

  __device__ Head rounded() const {
    Head head;
#pragma unroll
    for (int i = 0; i < kOwn; ++i) head.values[i] = Element(values[i]);
    return head;
  }

  float values[kOwn];
};

// The head norm, if the model has one, and RoPE.
struct Rotation {
  __device__ Head operator()(Head head, const Head& norm) const {
    if (ak::kQkNorm) {
      const float factor = rsqrtf(head.dot(head) / ak::kHeadDim + eps);
#pragma unroll
      for (int i = 0; i < Head::kOwn; ++i) head.values[i] *= factor * norm.values[i];
    }
    Head turned;
#pragma unroll
    for (int i = 0; i < Head::kOwn; ++i) {
      const float other = head.values[i ^ Head::kOwn / 2];
      turned.values[i] =
          head.values[i] * cos.values[i] + (i < Head::kOwn / 2 ? -other : other) * sin.values[i];
    }
    return turned.rounded();
  }

  Head cos;
  Head sin;
  float eps;
};
