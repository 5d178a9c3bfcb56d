#pragma once

// What a plan might compute, after plan.hpp. The test compiles it for the host and as a plan.

#ifdef __CUDACC__
#define TABLE __constant__
#else
#define TABLE constexpr
#endif

namespace arithmetic {

TABLE short kSplits[] = {1, -2, 300, 4, 0, 0, 7, 0};

struct Pair {
  long long wide;
  float real;
};

AK_ANYWHERE __attribute__((noinline)) inline Pair helper(Pair pair, int* count) {
  for (int i = 0; i < pair.wide % 7; ++i) *count += i;
  return {pair.wide / 3, pair.real / 2};
}

AK_ANYWHERE inline int by_case(int a, int b) {
  // clang-format off
  switch (a % 11) {
    case 0: return b / 3;
    case 1: return b % 1000;
    case 2: return b ^ 77;
    case 3: return a / b;
    case 4: return a % b;
    case 5: return b >> 3;
    case 6: return ~b;
    case 7: return b - a;
    case 8: return a | b;
    default: return -a;
  }
  // clang-format on
}

// a and b are positive. The results go wherever a plan has room.
AK_ANYWHERE inline void compute(int a, int b, ak::Plan& plan) {
  const int d = a - b;
  const auto u = static_cast<unsigned>(d);
  const long long wide = 1LL * d * b;
  const auto unsigned_wide = static_cast<unsigned long long>(wide);
  const float x = static_cast<float>(a % 1000 + 1), y = static_cast<float>(b % 1000 + 1);
  int local[16];
  for (int i = 0; i < 16; ++i) local[i] = d / (i + 1);
  local[b % 16] = 5;
  int count = 0;
  const Pair pair = helper(helper({wide, x}, &count), &count);
  int best = 1;
  for (int i = 1; i < b % 50; ++i) best = (a + 0LL + i) % i < a % best ? best : i;
#ifdef __CUDACC__
  const long long bits[] = {__clz(a), __popcll(wide), __ffs(b), __brev(1U << a % 32),
                            static_cast<long long>(__umul64hi(unsigned_wide, unsigned_wide))};
#else
  const long long bits[] = {
      __builtin_clz(a), __builtin_popcountll(wide), __builtin_ffs(b), 1U << (31 - a % 32),
      static_cast<long long>(static_cast<unsigned __int128>(unsigned_wide) * unsigned_wide >> 64)};
#endif
  const long long results[] = {d / 7,
                               d % 12,
                               u / 7,
                               u % b,
                               wide / a,
                               wide % 1000003,
                               wide / 100,
                               wide >> (a % 64),
                               static_cast<long long>(unsigned_wide / 10),
                               static_cast<long long>(unsigned_wide << (b % 64)),
                               u >> 5 & 0x3F,
                               static_cast<signed char>(d >> 8),
                               static_cast<unsigned short>(d),
                               u << (a % 31 + 1) | u >> (31 - a % 31),
                               (u & 0xFF) << 8 | (a & 0xFF),
                               d < 0 ? -d : d,
                               d < b ? d : b,
                               u > 1000U ? u : 1000U,
                               (a > b) != (a % 2 == 0),
                               by_case(a, b),
                               kSplits[a % 8],
                               local[a % 16],
                               pair.wide,
                               static_cast<int>(pair.real * 4),
                               count,
                               best,
                               bits[0],
                               bits[1],
                               bits[2],
                               bits[3],
                               bits[4],
                               static_cast<int>(ceilf(x / y)),
                               static_cast<int>(floorf(-x / y)),
                               static_cast<int>(roundf((x - y) / 4)),
                               static_cast<int>(sqrtf(x) * 1000),
                               static_cast<int>(fmaxf(x, y) - fabsf(x - y)),
                               static_cast<long long>(1e6 * d / b),
                               static_cast<long long>(sqrt(1.0 * a * b)),
                               x / y < 0.9F,
                               static_cast<int>(log2f(x + 0.5F)),
                               static_cast<int>(log2(a + 0.5)),
                               llround(pow(1.0 * x, 2.0)),
                               lroundf(powf(2.0F, a % 12)),
                               lroundf(expf(a % 6)),
                               lroundf(exp2f(b % 9))};
  int i = 0;
  for (const long long result : results) {
    ak::TensorMapConfig& map = plan.tensor_maps[i / 9];
    (i % 9 < 5 ? map.dims[i % 9] : map.stride_bytes[i % 9 - 5]) = result;
    ++i;
  }
}

}  // namespace arithmetic
