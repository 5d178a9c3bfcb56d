#pragma once

// 256 values of x in fixed point, so that the tensor cores multiply the weights as they are stored.
// Each is four signed bytes, or digits, and keeps 26 bits or more of the largest of the 256.
//
// A product takes two groups at once, two apart. Lanes of quarters 0 and 1 supply the first group
// and get its sums, in a column for each digit. Quarters 2 and 3 have the second group.

#include "hopper.cuh"

constexpr int kDigits = 4;
constexpr int kProducts = 4;  // Of a block: groups 0 and 2, 1 and 3, 4 and 6, 5 and 7.

__device__ inline int quarter() {
  return threadIdx.x % 4;
}

struct LaneValues {
  __device__ static LaneValues load(const float* block) {
    const auto* quads = reinterpret_cast<const float4*>(block) + 2 * threadIdx.x;
    return {__ldg(quads), __ldg(quads + 1)};
  }

  float4 first;
  float4 second;
};

// Where a warp's lanes trade all digits of a few values for one digit of many.
struct alignas(16) DigitPlanes {
  uint2 planes[kDigits][32 + 4];  // Padded against bank conflicts.
};

class BlockDigits {
 public:
  __device__ BlockDigits(const LaneValues& values, DigitPlanes& exchange) {
    // The largest value's exponent field, with a floor that keeps the powers below in range.
    const uint32_t largest = __float_as_uint(fmaxf(top_of(values.first), top_of(values.second)));
    const int exponent = static_cast<int>(max(__reduce_max_sync(~0U, largest) >> 23, 30U)) - 126;
    // An odd group's weights stay in the upper half of their bytes, so its x is 16 times smaller.
    const float scale = power_of_two((threadIdx.x / 4 % 2 == 0 ? 30 : 26) - exponent);
    unit = power_of_two(exponent - (quarter() % 2 == 0 ? 30 : 14));
    trade(to_digits(values.first, scale), to_digits(values.second, scale), exchange);

    float sum = sum_of(values.first) + sum_of(values.second);
    sum += __shfl_xor_sync(~0U, sum, 1);
    sum += __shfl_xor_sync(~0U, sum, 2);
    const int group = quarter() % 2 * 4 + quarter() / 2 * 2;
    sums = {__shfl_sync(~0U, sum, 4 * group), __shfl_sync(~0U, sum, 4 * group + 4)};
  }

  uint4 operands[kProducts];  // 16 values' digit, or zeros in the other group's columns.
  float unit;                 // What the lower of this lane's two columns is worth.
  float2 sums;                // Of x, in the two groups whose minimums this lane applies.

 private:
  __device__ static float power_of_two(int exponent) {
    return __int_as_float((exponent + 127) << 23);
  }

  __device__ static float sum_of(float4 x) { return (x.x + x.y) + (x.z + x.w); }

  __device__ static float top_of(float4 x) {
    return fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
  }

  // A word for each digit, the lowest first.
  __device__ static uint4 to_digits(float4 x, float scale) {
    // A byte over 127 becomes negative and carries into the next.
    const auto digits = [scale](float value) {
      return (__float2int_rn(value * scale) + 0x808080) ^ 0x808080;
    };
    const uint32_t a = digits(x.x), b = digits(x.y), c = digits(x.z), d = digits(x.w);
    const uint32_t low[] = {__byte_perm(a, b, 0x5140), __byte_perm(c, d, 0x5140)};
    const uint32_t high[] = {__byte_perm(a, b, 0x7362), __byte_perm(c, d, 0x7362)};
    return {__byte_perm(low[0], low[1], 0x5410), __byte_perm(low[0], low[1], 0x7632),
            __byte_perm(high[0], high[1], 0x5410), __byte_perm(high[0], high[1], 0x7632)};
  }

  __device__ void trade(uint4 first, uint4 second, DigitPlanes& exchange) {
    __syncwarp();
    exchange.planes[0][threadIdx.x] = {first.x, second.x};
    exchange.planes[1][threadIdx.x] = {first.y, second.y};
    exchange.planes[2][threadIdx.x] = {first.z, second.z};
    exchange.planes[3][threadIdx.x] = {first.w, second.w};
    __syncwarp();
    const int column = threadIdx.x / 4;
    const auto* half_groups = reinterpret_cast<const uint4*>(exchange.planes[column % kDigits]);
#pragma unroll
    for (int i = 0; i < kProducts; ++i) {
      const int group = i / 2 * 4 + i % 2 + quarter() / 2 * 2;
      operands[i] = {};
      if (column / kDigits == quarter() / 2) operands[i] = half_groups[2 * group + quarter() % 2];
    }
  }
};
