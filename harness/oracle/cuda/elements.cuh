#pragma once

// A tensor whose dtype is known only at run time, for the harness's own kernels.

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <autokernel/target.cuh>

namespace ak {

template <typename T>
__device__ T* begin_of(const SpanRequest& span) {
  return reinterpret_cast<T*>(span.begin + blockIdx.y * span.copy_stride_bytes);
}

struct Elements {
  __device__ explicit Elements(const SpanRequest& span)
      : data(begin_of<char>(span)),
        dtype(span.dtype),
        width(dtype == Dtype::i64                                                  ? 8
              : dtype == Dtype::f32 || dtype == Dtype::i32                         ? 4
              : dtype == Dtype::bf16 || dtype == Dtype::f16 || dtype == Dtype::i16 ? 2
                                                                                   : 1),
        count(span.bytes / width) {}

  // The same row of a tensor that is laid out alike.
  __device__ Elements(SpanRequest span, Address begin) : Elements((span.begin = begin, span)) {}

  __device__ bool are_floats() const { return dtype <= Dtype::e5m2; }

  __device__ uint64_t bits(long long i) const {
    if (width == 2) return as<uint16_t>(i);
    if (width == 4) return as<uint32_t>(i);
    return width == 1 ? as<uint8_t>(i) : as<uint64_t>(i);
  }

  __device__ void set_bits(long long i, uint64_t bits) const {
    if (width == 1) as<uint8_t>(i) = bits;
    if (width == 2) as<uint16_t>(i) = bits;
    if (width == 4) as<uint32_t>(i) = bits;
    if (width == 8) as<uint64_t>(i) = bits;
  }

  // The bits of an element that has this in every byte.
  __device__ uint64_t filled_with(uint8_t byte) const {
    return byte * 0x0101010101010101ULL >> (64 - 8 * width);
  }

  // The rest is for floats.
  __device__ float operator[](long long i) const {
    if (dtype == Dtype::bf16) return __bfloat162float(as<__nv_bfloat16>(i));
    if (dtype == Dtype::f32) return as<float>(i);
    if (dtype == Dtype::f16) return __half2float(as<__half>(i));
    return dtype == Dtype::e4m3 ? static_cast<float>(as<__nv_fp8_e4m3>(i))
                                : static_cast<float>(as<__nv_fp8_e5m2>(i));
  }

  // A value that is too large becomes the largest finite one.
  __device__ void set(long long i, float value) const {
    const float largest = dtype == Dtype::f16 ? 65504 : 0x1.FEp127f;
    value = fminf(fmaxf(value, -largest), largest);
    if (dtype == Dtype::bf16) as<__nv_bfloat16>(i) = __float2bfloat16(value);
    if (dtype == Dtype::f32) as<float>(i) = value;
    if (dtype == Dtype::f16) as<__half>(i) = __float2half(value);
    if (dtype == Dtype::e4m3) as<__nv_fp8_e4m3>(i) = __nv_fp8_e4m3(value);
    if (dtype == Dtype::e5m2) as<__nv_fp8_e5m2>(i) = __nv_fp8_e5m2(value);
  }

  template <typename T>
  __device__ T& as(long long i) const {
    return reinterpret_cast<T*>(data)[i];
  }

  char* data;
  Dtype dtype;
  int width;
  long long count;
};

}  // namespace ak
