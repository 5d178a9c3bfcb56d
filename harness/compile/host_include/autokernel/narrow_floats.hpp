#pragma once

// What bf16, fp16 and fp8 have in common. The toolkit's own headers take the host compiler seconds
// to read.

// A float's code in a narrower format, to nearest with ties to even, and at most `largest`.
template <int kExponentBits, int kFractionBits>
unsigned ak_narrow(float value, unsigned largest) {
  constexpr int kSignBit = kExponentBits + kFractionBits;
  constexpr int kDropped = 23 - kFractionBits;
  constexpr unsigned kRebias = (128U - (1U << (kExponentBits - 1))) << 23;
  if (value != value) return (1U << kSignBit) - 1;
  const unsigned wide = __float_as_uint(fabsf(value));
  const unsigned code =
      wide < kRebias + (1U << 23)
          ? lrintf(fabsf(value) / __uint_as_float(kRebias + (1U << 23)) * (1 << kFractionBits))
          : (wide - kRebias + (1U << (kDropped - 1)) - 1 + (wide >> kDropped & 1)) >> kDropped;
  return __float_as_uint(value) >> 31 << kSignBit | min(code, largest);
}

// The reverse. Codes above `largest_finite` are an infinity if their fraction is 0, or else NaN.
template <int kExponentBits, int kFractionBits>
float ak_widen(unsigned code, unsigned largest_finite) {
  constexpr int kSignBit = kExponentBits + kFractionBits;
  const unsigned magnitude = code & ((1U << kSignBit) - 1);
  const float value = magnitude <= largest_finite
                          ? __uint_as_float(magnitude << (23 - kFractionBits)) *
                                __uint_as_float((255U - (1U << (kExponentBits - 1))) << 23)
                      : magnitude % (1U << kFractionBits) == 0 ? INFINITY
                                                               : NAN;
  return code >> kSignBit ? -value : value;
}

template <typename T>
concept ak_scalar = T::is_16_bit;

template <typename T>
struct alignas(4) ak_pair {
  T x, y;
};

#define AK_BINARY(name, formula)                   \
  template <ak_scalar T>                           \
  T name(T left, T right) {                        \
    const float a = left, b = right;               \
    return formula;                                \
  }                                                \
  template <typename T>                            \
  ak_pair<T> name##2(ak_pair<T> a, ak_pair<T> b) { \
    return {name(a.x, b.x), name(a.y, b.y)};       \
  }
AK_BINARY(__hadd, a + b)
AK_BINARY(__hsub, a - b)
AK_BINARY(__hmul, a* b)
AK_BINARY(__hdiv, a / b)
AK_BINARY(__hmax, fmaxf(a, b))
AK_BINARY(__hmin, fminf(a, b))

#define AK_OPERATOR(symbol, name)                               \
  template <ak_scalar T>                                        \
  T operator symbol(T a, T b) {                                 \
    return name(a, b);                                          \
  }                                                             \
  template <typename T>                                         \
  ak_pair<T> operator symbol(ak_pair<T> a, ak_pair<T> b) {      \
    return name##2(a, b);                                       \
  }                                                             \
  template <ak_scalar T, typename U>                            \
  T& operator symbol##=(T& a, U b) {                            \
    return a = a symbol T(b);                                   \
  }                                                             \
  template <typename T>                                         \
  ak_pair<T>& operator symbol##=(ak_pair<T>& a, ak_pair<T> b) { \
    return a = a symbol b;                                      \
  }
AK_OPERATOR(+, __hadd)
AK_OPERATOR(-, __hsub)
AK_OPERATOR(*, __hmul)
AK_OPERATOR(/, __hdiv)

template <ak_scalar T>
T __hneg(T a) {
  return -float(a);
}
template <ak_scalar T>
T __habs(T a) {
  return fabsf(a);
}
template <ak_scalar T>
T __hfma(T a, T b, T c) {
  return fmaf(a, b, c);
}
template <typename T>
ak_pair<T> __hfma2(ak_pair<T> a, ak_pair<T> b, ak_pair<T> c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
template <typename T>
float __low2float(ak_pair<T> pair) {
  return pair.x;
}
template <typename T>
float __high2float(ak_pair<T> pair) {
  return pair.y;
}

// CUDA spells these alike for `half` and `bfloat16`.
#define AK_CONVERSIONS(name, T)                                                            \
  inline T __float2##name(float value) { return value; }                                   \
  inline T __float2##name##_rn(float value) { return value; }                              \
  inline T __int2##name##_rn(int value) { return static_cast<float>(value); }              \
  inline float __##name##2float(T value) { return value; }                                 \
  inline ak_pair<T> __floats2##name##2_rn(float x, float y) { return {x, y}; }             \
  inline ak_pair<T> __float22##name##2_rn(float2 pair) { return {pair.x, pair.y}; }        \
  inline ak_pair<T> __float2##name##2_rn(float value) { return {value, value}; }           \
  inline float2 __##name##22float2(ak_pair<T> pair) { return {pair.x, pair.y}; }           \
  inline T __low2##name(ak_pair<T> pair) { return pair.x; }                                \
  inline T __high2##name(ak_pair<T> pair) { return pair.y; }                               \
  inline ak_pair<T> __halves2##name##2(T x, T y) { return {x, y}; }                        \
  inline ak_pair<T> make_##name##2(T x, T y) { return {x, y}; }                            \
  inline ak_pair<T> __##name##2##name##2(T value) { return {value, value}; }               \
  inline unsigned short __##name##_as_ushort(T value) { return value.bits; }               \
  inline short __##name##_as_short(T value) { return static_cast<short>(value.bits); }     \
  inline T __ushort_as_##name(unsigned short bits) { return __builtin_bit_cast(T, bits); } \
  inline T __short_as_##name(short bits) { return __builtin_bit_cast(T, bits); }
