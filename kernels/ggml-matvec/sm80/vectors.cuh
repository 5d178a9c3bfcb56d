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
    const float unit = top * (1.0f / 127);
    const float scale = ptx::rcp(unit);
    const uint2 quants = {to_bytes(first, scale), to_bytes(second, scale)};
    return {quants, unit * worth, Decoder::kMinimums ? unit * group_sum(quants.x, quants.y) : 0};
  }

  float4 first;
  float4 second;
  float worth;

 private:
  __device__ static float top_of(float4 x) {
    return fmaxf(fmaxf(fabsf(x.x), fabsf(x.y)), fmaxf(fabsf(x.z), fabsf(x.w)));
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
#pragma unroll
    for (int set = 0; set < kVectors; ++set) {
      const auto [quants, unit, sum] = sets_[set].rounded();
      x.put(set, quants, to_results(unit), Decoder::kMinimums ? to_results(sum) : float2{});
    }
    return x;
  }

 private:
  ExactSet sets_[kVectors];
};

// A set in scratch, where an earlier launch leaves it.
struct alignas(16) StoredSet {
  __device__ void store(const RoundedSet& set) {
    quants[threadIdx.x] = set.quants;
    if (quarter() == 0) figures[lane_line()] = {set.unit, set.sum};
  }

  uint2 quants[32];
  float2 figures[8];  // Each column's unit and sum.
};

// A span on its way from scratch. To save registers, four lanes hold each set's figures.
template <int kVectors>
class StoredSpan {
 public:
  __device__ void load(const ak::Call& call, int span) {
    const auto* sets = static_cast<const StoredSet*>(call.scratch) + span * kVectors;
    figures_ = reinterpret_cast<const float4*>(sets[lane_line() % kVectors].figures)[quarter()];
#pragma unroll
    for (int set = 0; set < kVectors; ++set) quants_[set] = sets[set].quants[threadIdx.x];
  }

  __device__ Operands<kVectors> operands() const {
    Operands<kVectors> x;
#pragma unroll
    for (int set = 0; set < kVectors; ++set) {
      const auto pair = [set](float even, float odd) {
        return float2{__shfl_sync(~0U, even, 4 * set + quarter()),
                      __shfl_sync(~0U, odd, 4 * set + quarter())};
      };
      x.put(set, quants_[set], pair(figures_.x, figures_.z),
            Decoder::kMinimums ? pair(figures_.y, figures_.w) : float2{});
    }
    return x;
  }

 private:
  uint2 quants_[kVectors];
  float4 figures_;
};
