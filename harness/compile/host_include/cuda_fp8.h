#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using __nv_fp8_storage_t = unsigned char;

// Like CUDA's, these saturate at their largest finite value.
template <int kExponentBits, unsigned kLargest>
struct ak_fp8 {
  ak_fp8() = default;
  explicit ak_fp8(float value)
      : __x(ak_narrow<kExponentBits, 7 - kExponentBits>(value, kLargest)) {}
  explicit operator float() const {
    return ak_widen<kExponentBits, 7 - kExponentBits>(__x, kLargest);
  }

  __nv_fp8_storage_t __x;
};

using __nv_fp8_e4m3 = ak_fp8<4, 0x7E>;
using __nv_fp8_e5m2 = ak_fp8<5, 0x7B>;
