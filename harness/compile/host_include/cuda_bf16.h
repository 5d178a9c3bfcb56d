#pragma once

#include <autokernel/narrow_floats.hpp>

struct __nv_bfloat16 {
  static constexpr bool is_16_bit = true;

  __nv_bfloat16() = default;
  // Rounds to nearest, ties to even.
  __nv_bfloat16(float value) {
    const unsigned wide = __float_as_uint(value);
    bits = value != value ? 0x7FFF : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float(static_cast<unsigned>(bits) << 16); }

  unsigned short bits;
};

using __nv_bfloat162 = ak_pair<__nv_bfloat16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

AK_CONVERSIONS(bfloat16, __nv_bfloat16)
