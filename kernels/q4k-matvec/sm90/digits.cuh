#pragma once

// 256 values of x in fixed point, so that the tensor cores multiply the weights as they are stored.
// Each group of 32 is scaled to its largest, and each value is four signed bytes, or digits.
//
// With `Digits`, an MMA takes two groups, two apart. Lanes of quarters 0 and 1 supply the first
// group and get its sums, in a column for each digit. Quarters 2 and 3 have the second group.
// https://docs.nvidia.com/cuda/parallel-thread-execution/#warp-level-matrix-fragment-mma-16832

#include <autokernel/ptx/sm90.cuh>

constexpr int kDigits = 4;
constexpr int kBits = 30;  // Which leaves room for the sign and a carry.
constexpr int kMmas = 4;   // Of a block: groups 0 and 2, 1 and 3, 4 and 6, 5 and 7.

__device__ inline int quarter() {
  return threadIdx.x % 4;
}

__device__ inline int group_in(int mma) {
  return mma / 2 * 4 + mma % 2 + quarter() / 2 * 2;
}

struct LaneValues {
  // Not by __ldg, which the compiler may move above the wait for the previous launch.
  __device__ static LaneValues load(const float* block) {
    const auto* quads = reinterpret_cast<const float4*>(block) + 2 * threadIdx.x;
    return {quads[0], quads[1]};
  }

  float4 first;
  float4 second;
};

// Each four lanes have the 32 values of a group.
class Group {
 public:
  __device__ explicit Group(const LaneValues& values) {
    float top = fmaxf(top_of(values.first), top_of(values.second));
    sum = sum_of(values.first) + sum_of(values.second);
#pragma unroll
    for (int lanes = 1; lanes < 4; lanes *= 2) {
      top = fmaxf(top, __shfl_xor_sync(~0U, top, lanes));
      sum += __shfl_xor_sync(~0U, sum, lanes);
    }
    // The floor keeps the powers of two in range.
    exponent_ = max(__float_as_int(top) >> 23, 34) - 126;
    scale_ = power_of_two(kBits - exponent_);
  }

  // What 2^shift of the lowest digit is worth.
  __device__ float unit(int shift) const {
    return power_of_two(exponent_ - kBits + shift);
  }

  // A word for each digit, the lowest first.
  __device__ uint4 digits_of(float4 x) const {
    // A byte over 127 becomes negative and carries into the next.
    const auto digits = [scale = scale_](float value) {
      return (__float2int_rn(value * scale) + 0x808080) ^ 0x808080;
    };
    const uint32_t a = digits(x.x), b = digits(x.y), c = digits(x.z), d = digits(x.w);
    const uint32_t low[] = {__byte_perm(a, b, 0x5140), __byte_perm(c, d, 0x5140)};
    const uint32_t high[] = {__byte_perm(a, b, 0x7362), __byte_perm(c, d, 0x7362)};
    return {__byte_perm(low[0], low[1], 0x5410), __byte_perm(low[0], low[1], 0x7632),
            __byte_perm(high[0], high[1], 0x5410), __byte_perm(high[0], high[1], 0x7632)};
  }

  float sum;

 private:
  __device__ static float power_of_two(int exponent) {
    return __int_as_float((exponent + 127) << 23);
  }

  __device__ static float sum_of(float4 x) {
    return (x.x + x.y) + (x.z + x.w);
  }

  __device__ static float top_of(float4 x) {
    return fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
  }

  int exponent_;
  float scale_;
};

// Where a warp's lanes trade all digits of a few values for one digit of many.
struct alignas(16) DigitPlanes {
  uint2 planes[kDigits][32 + 4];  // Padded against bank conflicts.
};

// What the MMAs need of a block of x.
struct Digits {
  uint4 operands[kMmas];  // 16 values' digit, or zeros in the other group's columns.
  float units[kMmas];     // What the lower of this lane's two columns is worth.
  float2 sums;            // Of x, in the two groups whose minimums this lane applies.
};

class BlockDigits : public Digits {
 public:
  __device__ BlockDigits(const LaneValues& values, DigitPlanes& exchange) {
    const Group group(values);
    trade(group.digits_of(values.first), group.digits_of(values.second), exchange);

    // An odd group's weights stay in the upper half of their bytes, which makes them 16 times more.
    const float unit = group.unit(-static_cast<int>(threadIdx.x / 4 % 2 * 4));
    const float place = quarter() % 2 == 0 ? 1 : 256 * 256;
#pragma unroll
    for (int i = 0; i < kMmas; ++i) units[i] = __shfl_sync(~0U, unit, 4 * group_in(i)) * place;
    const int holder = 4 * group_in(quarter() % 2 * 2);
    sums = {__shfl_sync(~0U, group.sum, holder), __shfl_sync(~0U, group.sum, holder + 4)};
  }

 private:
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
    for (int i = 0; i < kMmas; ++i) {
      operands[i] = {};
      if (column / kDigits == quarter() / 2)
        operands[i] = half_groups[2 * group_in(i) + quarter() % 2];
    }
  }
};
