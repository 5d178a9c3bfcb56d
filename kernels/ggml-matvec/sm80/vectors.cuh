#pragma once

// A span of x, rounded to 8 bits and laid out for the tensor cores.
//
// A product has 8 columns, and sums over one group of 32. With fewer than 8 vectors, each column
// takes one group of one vector and is zero for the others, so that several groups add into the
// same registers without mixing. Those groups are a set, and a span has as many sets as vectors.
// kVectors is 1, 2, 4 or 8; columns for vectors that the call lacks repeat its last.

#include "decoders.cuh"

constexpr int kSpanGroups = ak::kSpanWeights / ak::kGroupValues;

// The logarithm of 1, 2, 4 or 8.
template <int kVectors>
constexpr int kBitsOf = kVectors / 2 - kVectors / 8;

// With 2^vector_bits vectors.
__device__ inline unsigned group_of(int set, unsigned column, int vector_bits) {
  return (set * kSpanGroups + column) >> vector_bits;
}

// A lane's share of one set, which is in column lane_line().
struct RoundedSet {
  uint2 quants;  // Four of each run.
  float unit;    // What 1 in a product is worth.
  float sum;     // Of the group's rounded values.
};

// The same share, as the caller gave it.
class ExactSet {
 public:
  // Sets are counted along the row.
  __device__ static ExactSet load(const ak::Call& call, int set, int vector_bits) {
    const unsigned vector = min(lane_line() & ((1 << vector_bits) - 1), call.vectors - 1U);
    const unsigned group = group_of(set, lane_line(), vector_bits);
    const unsigned start = vector * call.columns + group * ak::kGroupValues;
    const auto* quads = reinterpret_cast<const float4*>(call.x) + (start / 4 + quarter());
    return {quads[0], quads[4], Decoder::worth(group)};
  }

  __device__ RoundedSet rounded() const {
    constexpr float kLeastTop = 1e-30f;
    float top = fmaxf(fmaxf(top_of(first), top_of(second)), kLeastTop);
    top = fmaxf(top, __shfl_xor_sync(~0U, top, 1));
    top = fmaxf(top, __shfl_xor_sync(~0U, top, 2));
    const float scale = ptx::rcp(top * (1.0f / 127));
    const uint2 quants = {to_bytes(first, scale), to_bytes(second, scale)};
    const float unit = with_fp16_precision(top * (1.0f / 127));
    return {quants, unit * worth, Decoder::kMinimums ? unit * group_sum(quants.x, quants.y) : 0};
  }

  float4 first;
  float4 second;
  float worth;

 private:
  __device__ static float top_of(float4 x) {
    return fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
  }

  // ggml's back ends keep the unit in fp16. With its 11 bits, later layers round as theirs do.
  __device__ static float with_fp16_precision(float value) {
    return __uint_as_float((__float_as_uint(value) + 0x1000) & ~0x1FFF);
  }

  __device__ static uint32_t to_bytes(float4 x, float scale) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the lowest bits.
    const auto bits = [scale](float value) {
      return __float_as_uint(fmaf(value, scale, 0x1.8p23f));
    };
    return __byte_perm(__byte_perm(bits(x.x), bits(x.y), 0x40),
                       __byte_perm(bits(x.z), bits(x.w), 0x40), 0x5410);
  }

  __device__ static int group_sum(int first, int second) {
    int sum = __dp4a(first, int{kEachByte}, __dp4a(second, int{kEachByte}, 0));
    sum += __shfl_xor_sync(~0U, sum, 1);
    return sum + __shfl_xor_sync(~0U, sum, 2);
  }
};

// A span as the products take it.
template <int kVectors>
struct Operands {
  static constexpr int kSetGroups = kSpanGroups / kVectors;

  // With many vectors, a product of its own takes off the minimums in fewer instructions.
  static constexpr bool kMultipliesMinimums = Decoder::kMinimums && kVectors >= 4;
  static constexpr bool kAddsMinimums = Decoder::kMinimums && !kMultipliesMinimums;

  // The set of the even group, or the odd one, of the two whose sums this lane multiplies.
  __device__ static int set_of_pair(int odd) { return (2 * quarter() + odd) / kSetGroups; }

  // From those sets' sums in column lane_line(). Two bf16 values together keep 16 bits of each.
  __device__ void put_pair(float even, float odd) {
    if (kVectors == 4) (lane_line() < kVectors ? odd : even) = 0;
    pair_sums.x = ptx::cvt_bf16x2(even, odd);
    pair_sums.y = ptx::cvt_bf16x2(even - __uint_as_float(pair_sums.x << 16),
                                  odd - __uint_as_float(pair_sums.x & 0xFFFF0000));
  }

  __device__ void put(int set, uint2 own, float2 set_units, float2 set_sums) {
    units[set] = set_units;
    sums[set] = set_sums;
#pragma unroll
    for (int i = 0; i < kSetGroups; ++i) {
      uint2& group = quants[set * kSetGroups + i];
      group = lane_line() / kVectors == i ? own : uint2{};
      // Or the compiler would choose again for every tile.
      ptx::pin(group.x);
      ptx::pin(group.y);
    }
  }

  uint2 quants[kSpanGroups];
  // Of each set, in the two columns whose results this lane gets.
  float2 units[kVectors];
  float2 sums[kVectors];
  uint2 pair_sums;
};

// A span on its way from x, for the warp to round.
template <int kVectors>
class ExactSpan {
 public:
  __device__ void load(const ak::Call& call, int span) {
#pragma unroll
    for (int set = 0; set < kVectors; ++set)
      sets_[set] = ExactSet::load(call, span * kVectors + set, kBitsOf<kVectors>);
  }

  __device__ Operands<kVectors> operands() const {
    const auto to_results = [](float value) {
      return float2{__shfl_sync(~0U, value, 8 * quarter()),
                    __shfl_sync(~0U, value, 8 * quarter() + 4)};
    };
    Operands<kVectors> x;
    float2 pair = {};
#pragma unroll
    for (int set = 0; set < kVectors; ++set) {
      const auto [quants, unit, sum] = sets_[set].rounded();
      x.put(set, quants, to_results(unit), x.kAddsMinimums ? to_results(sum) : float2{});
      if (set == x.set_of_pair(0)) pair.x = sum;
      if (set == x.set_of_pair(1)) pair.y = sum;
    }
    if (x.kMultipliesMinimums) x.put_pair(pair.x, pair.y);
    return x;
  }

 private:
  ExactSet sets_[kVectors];
};

// A set in scratch, where an earlier launch leaves it.
struct alignas(16) StoredSet {
  __device__ void store(const RoundedSet& set) {
    quants[threadIdx.x] = set.quants;
    if (quarter() == 0) units[lane_line()] = set.unit;
    if (quarter() == 1) sums[lane_line()] = set.sum;
  }

  uint2 quants[32];
  float units[8];  // Of each column.
  float sums[8];
};

// A span on its way from scratch. To save registers, four lanes hold each set's units.
template <int kVectors>
class StoredSpan {
 public:
  __device__ void load(const ak::Call& call, int span) {
    const auto* sets = static_cast<const StoredSet*>(call.scratch) + span * kVectors;
    units_ = reinterpret_cast<const float2*>(sets[lane_line() % kVectors].units)[quarter()];
    if (Decoder::kMinimums) {
      pair_ = {sets[Operands<kVectors>::set_of_pair(0)].sums[lane_line()],
               sets[Operands<kVectors>::set_of_pair(1)].sums[lane_line()]};
    }
#pragma unroll
    for (int set = 0; set < kVectors; ++set) quants_[set] = sets[set].quants[threadIdx.x];
  }

  __device__ Operands<kVectors> operands() const {
    Operands<kVectors> x;
#pragma unroll
    for (int set = 0; set < kVectors; ++set) {
      const int lane = 4 * set + quarter();
      x.put(set, quants_[set], {__shfl_sync(~0U, units_.x, lane), __shfl_sync(~0U, units_.y, lane)},
            {});
    }
    if (Decoder::kMinimums) x.put_pair(pair_.x, pair_.y);
    return x;
  }

 private:
  uint2 quants_[kVectors];
  float2 units_;
  float2 pair_;
};
