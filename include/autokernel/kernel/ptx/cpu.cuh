#pragma once

// What <autokernel/ptx/sm80.cuh> is on the CPU device: those of its wrappers that the shipped
// portable kernels use, in plain C++. A copy is made at once.

#include <cuda_fp16.h>
#include <string.h>

#include <autokernel/kernel.cuh>

namespace ptx {
namespace detail {

// Over the four bytes of each.
__device__ inline int dot(uint32_t a, uint32_t b, bool is_a_signed) {
  int sum = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const int byte = a >> shift & 0xFF;
    sum += (is_a_signed ? static_cast<int8_t>(byte) : byte) * static_cast<int8_t>(b >> shift);
  }
  return sum;
}

__device__ inline void mma_m16n8k16(int4& d, uint2 a, uint32_t b, bool is_a_signed) {
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i) {
    const uint2 rows = __shfl_sync(~0U, a, 4 * g + i);
    const uint32_t even = __shfl_sync(~0U, b, 8 * t + i);
    const uint32_t odd = __shfl_sync(~0U, b, 8 * t + 4 + i);
    d.x += dot(rows.x, even, is_a_signed);
    d.y += dot(rows.x, odd, is_a_signed);
    d.z += dot(rows.y, even, is_a_signed);
    d.w += dot(rows.y, odd, is_a_signed);
  }
}

}  // namespace detail

__device__ inline float rcp(float x) {
  return 1 / x;
}

__device__ inline float cvt_f32_f16(uint16_t bits) {
  return __half2float(__ushort_as_half(bits));
}

__device__ inline void mma_m16n8k16_s8(int4& d, uint2 a, uint32_t b) {
  detail::mma_m16n8k16(d, a, b, true);
}

__device__ inline void mma_m16n8k32_s8(int4& d, uint4 a, uint2 b) {
  detail::mma_m16n8k16(d, {a.x, a.y}, b.x, true);
  detail::mma_m16n8k16(d, {a.z, a.w}, b.y, true);
}

__device__ inline void mma_m16n8k32_u8(int4& d, uint4 a, uint2 b) {
  detail::mma_m16n8k16(d, {a.x, a.y}, b.x, false);
  detail::mma_m16n8k16(d, {a.z, a.w}, b.y, false);
}

__device__ inline void cp_async_if(void* to, const void* from, bool is_wanted) {
  if (is_wanted) memcpy(to, from, 16);
}

__device__ inline void cp_async_commit_group() {}

template <int kPending>
__device__ void cp_async_wait_group() {}

__device__ inline void prefetch_l2(const void*) {}

__device__ inline void griddepcontrol_launch_dependents() {}

__device__ inline void griddepcontrol_wait() {}

template <typename Value>
__device__ void pin(Value&) {}

}  // namespace ptx
