#pragma once

#include <autokernel/narrow_floats.hpp>

struct __half {
  static constexpr bool is_16_bit = true;

  __half() = default;
  __half(float value) : bits(ak_narrow<5, 10>(value, 0x7C00)) {}
  operator float() const { return ak_widen<5, 10>(bits, 0x7BFF); }

  unsigned short bits;
};

using __half2 = ak_pair<__half>;
using half = __half;
using half2 = __half2;

AK_CONVERSIONS(half, __half)
