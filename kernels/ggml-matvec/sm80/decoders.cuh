#pragma once

// One decoder for each type. It stands for a span of one row, as ak::Block lays it out, and gives:
//
//   quants(run)           this lane's four of the run-th 16 weights, as bytes. They are signed,
//                         unless the type has kMinimums
//   worth(group)          what 1 in such a byte stands for, where leaving bits in place saves work
//   scaled(group, sums)   the products of a group's two runs, times the group's scale. They come
//                         added together in sums.x, unless the type has kScalesRuns
//   minimum(group)        what is taken off each weight of the group, if the type has kMinimums
//   total(scaled, taken)  the span's product, from the sums of those two over its groups

#include <autokernel/ptx/sm80.cuh>

// In a tensor-core product, each four lanes share a row of the left operand and of the result, and
// a column of the right operand.
__device__ inline unsigned lane_line() {
  return threadIdx.x % 32 / 4;
}

__device__ inline unsigned quarter() {
  return threadIdx.x % 4;
}

constexpr uint32_t kEachByte = 0x01010101;

// A span in shared memory, which may start in the middle of a word.
class SpanBytes {
 public:
  __device__ SpanBytes(const uint8_t* aligned, unsigned offset)
      : start_(aligned + offset), skew_(ak::kSpanBytes % 4 == 0 ? 0 : offset % 4) {}

  template <typename T>
  __device__ T at(unsigned offset) const {
    return *reinterpret_cast<const T*>(start_ + offset);
  }

  // This lane's quarter of the 16 bytes at an even offset.
  __device__ uint32_t word(unsigned offset) const {
    const unsigned skew = skew_ + offset % 4;
    const auto* words = reinterpret_cast<const uint32_t*>(start_ - skew + offset) + quarter();
    if (ak::kSpanBytes % 4 == 0 && skew == 0) return words[0];
    return __byte_perm(words[0], words[1], skew == 0 ? 0x3210 : 0x5432);
  }

 private:
  const uint8_t* start_;
  unsigned skew_;
};

// Moves bit `from` of a word to `to`.
__device__ inline uint32_t shifted(uint32_t word, int from, int to) {
  return from < to ? word << (to - from) : word >> (from - to);
}

template <int kType>
struct DecoderOf;

// Q4_0 and Q8_0, where a group is a block that starts with its d.
struct SmallBlocks {
  static constexpr bool kScalesRuns = false;
  static constexpr bool kMinimums = false;

  __device__ float scaled(unsigned group, int2 sums) const {
    return ptx::cvt_f32_f16(bytes.at<uint16_t>(group * sizeof(ak::Block))) * sums.x;
  }

  __device__ float total(float scaled, float) const { return scaled; }

  SpanBytes bytes;
};

template <>
struct DecoderOf<ak::kQ8_0> : SmallBlocks {
  __device__ uint32_t quants(int run) const { return bytes.word(run / 2 * 34 + 2 + run % 2 * 16); }
  __device__ static float worth(unsigned) { return 1; }
};

template <>
struct DecoderOf<ak::kQ4_0> : SmallBlocks {
  // At the top of a byte, with the first bit flipped, four bits read as 16 * (quant - 8).
  __device__ uint32_t quants(int run) const {
    const uint32_t word = shifted(bytes.word(run / 2 * 18 + 2), run % 2 * 4, 4);
    return (word & 0xF0 * kEachByte) ^ 0x80 * kEachByte;
  }

  __device__ static float worth(unsigned) { return 1.0f / 16; }
};

// Q4_K and Q5_K, which start with ak::GroupScales.
struct BlockWithMinimums {
  static constexpr bool kScalesRuns = false;
  static constexpr bool kMinimums = true;

  __device__ float scaled(unsigned group, int2 sums) const {
    return six_bits(group, head().y, head().w) * sums.x;
  }

  __device__ float minimum(unsigned group) const {
    return six_bits(group, head().z, head().w >> 4);
  }

  __device__ float total(float scaled, float taken) const {
    return ptx::cvt_f32_f16(head().x) * scaled - ptx::cvt_f32_f16(head().x >> 16) * taken;
  }

  // Holds an even group's four low bits under those of the next group.
  __device__ uint32_t pair_word(int start, int run) const {
    return bytes.word(start + run / 4 * 32 + run % 2 * 16);
  }

  __device__ uint4 head() const { return bytes.at<uint4>(0); }

  // Unpacks four groups at once, which the compiler shares between them.
  __device__ static int six_bits(unsigned group, uint32_t own, uint32_t nibbles) {
    const uint32_t early = own & 0x3F * kEachByte;
    const uint32_t late = (nibbles & 0x0F * kEachByte) | (own >> 2 & 0x30 * kEachByte);
    return __byte_perm((group & 4) == 0 ? early : late, 0, 0x4440 + group % 4);
  }

  SpanBytes bytes;
};

template <>
struct DecoderOf<ak::kQ4_K> : BlockWithMinimums {
  __device__ uint32_t quants(int run) const {
    return pair_word(16, run) & (run / 2 % 2 == 0 ? 0x0F : 0xF0) * kEachByte;
  }

  __device__ static float worth(unsigned group) { return group % 2 == 0 ? 1 : 1.0f / 16; }
};

template <>
struct DecoderOf<ak::kQ5_K> : BlockWithMinimums {
  __device__ uint32_t quants(int run) const {
    const uint32_t low = shifted(pair_word(48, run), run / 2 % 2 * 4, 0);
    const uint32_t high = shifted(bytes.word(16 + run % 2 * 16), run / 2, 4);
    return (low & 0x0F * kEachByte) | (high & 0x10 * kEachByte);
  }

  __device__ static float worth(unsigned) { return 1; }
};

template <>
struct DecoderOf<ak::kQ6_K> {
  static constexpr bool kScalesRuns = true;
  static constexpr bool kMinimums = false;

  // At the top of a byte, with the first bit flipped, six bits read as 4 * (quant - 32).
  __device__ uint32_t quants(int run) const {
    const uint32_t low = bytes.word(run / 8 * 64 + run % 4 * 16);
    const uint32_t high = bytes.word(128 + run / 8 * 32 + run % 2 * 16) ^ 0xAA * kEachByte;
    return (shifted(low, run / 4 % 2 * 4, 2) & 0x3C * kEachByte) |
           (shifted(high, run / 2 % 4 * 2, 6) & 0xC0 * kEachByte);
  }

  __device__ static float worth(unsigned) { return 1.0f / 4; }

  __device__ float scaled(unsigned group, int2 sums) const {
    return bytes.at<int8_t>(192 + 2 * group) * sums.x + bytes.at<int8_t>(193 + 2 * group) * sums.y;
  }

  __device__ float total(float scaled, float) const {
    return ptx::cvt_f32_f16(bytes.at<uint16_t>(208)) * scaled;
  }

  SpanBytes bytes;
};

using Decoder = DecoderOf<ak::kType>;
