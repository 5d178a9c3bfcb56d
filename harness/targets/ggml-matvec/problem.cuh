#pragma once

#include <autokernel/parameters.cuh>

namespace ak {

// The values of kType: ggml's ids.
enum Type { kQ4_0 = 2, kQ8_0 = 8, kQ4_K = 12, kQ5_K = 13, kQ6_K = 14 };

// The value of a finite fp16 number, subnormal ones included.
__device__ inline float from_fp16(unsigned short bits) {
  return __uint_as_float((bits & 0x8000U) << 16 | (bits & 0x7FFFU) << 13) * 0x1p112f;
}

// A weight is step * quant - offset.
struct Weight {
  __device__ float value() const { return step * quant - offset; }

  float step;
  int quant;
  float offset = 0;
};

// The blocks, in the bytes that a GGUF file holds for them. d and dmin are fp16.
template <int kId>
struct BlockOf;

template <>
struct BlockOf<kQ4_0> {
  static constexpr int kWeights = 32;
  unsigned short d;
  unsigned char quants[16];  // The first 16 weights in the low four bits, the others in the high.

  __device__ Weight weight(int i) const {
    return {from_fp16(d), (quants[i % 16] >> i / 16 * 4 & 15) - 8};
  }
};

template <>
struct BlockOf<kQ8_0> {
  static constexpr int kWeights = 32;
  unsigned short d;
  signed char quants[32];

  __device__ Weight weight(int i) const { return {from_fp16(d), quants[i]}; }
};

// How Q4_K and Q5_K begin: six bits of scale and six of minimum for each group of 32 weights. Those
// of groups 4 to 7 have their low four bits in the last four bytes, and their high two on top of
// those of groups 0 to 3.
struct GroupScales {
  unsigned short d;
  unsigned short dmin;
  unsigned char packed[12];

  __device__ Weight weight(int group, int quant) const {
    const unsigned char* at = packed + group % 4;
    const int scale = group < 4 ? at[0] & 63 : (at[8] & 15) | at[0] >> 6 << 4;
    const int minimum = group < 4 ? at[4] & 63 : at[8] >> 4 | at[4] >> 6 << 4;
    return {from_fp16(d) * scale, quant, from_fp16(dmin) * minimum};
  }
};

template <>
struct BlockOf<kQ4_K> {
  static constexpr int kWeights = 256;
  GroupScales scales;
  // Each 32 bytes hold an even group in their low four bits and the next group in their high four.
  unsigned char quants[128];

  __device__ Weight weight(int i) const {
    return scales.weight(i / 32, quants[i / 64 * 32 + i % 32] >> i / 32 % 2 * 4 & 15);
  }
};

template <>
struct BlockOf<kQ5_K> {
  static constexpr int kWeights = 256;
  GroupScales scales;
  unsigned char high[32];  // Bit g of each byte is the fifth bit of a weight of group g.
  unsigned char low[128];  // As Q4_K's quants.

  __device__ Weight weight(int i) const {
    const int four_bits = low[i / 64 * 32 + i % 32] >> i / 32 % 2 * 4 & 15;
    return scales.weight(i / 32, four_bits | (high[i % 32] >> i / 32 & 1) << 4);
  }
};

template <>
struct BlockOf<kQ6_K> {
  static constexpr int kWeights = 256;
  unsigned char low[128];  // 64 bytes hold four bits of each of 128 weights,
  unsigned char high[64];  // and 32 bytes their other two.
  signed char scales[16];  // One for each 16 weights.
  unsigned short d;

  __device__ Weight weight(int i) const {
    const int four_bits = low[i / 128 * 64 + i % 64] >> i / 64 % 2 * 4 & 15;
    const int two_bits = high[i / 128 * 32 + i % 32] >> i / 32 % 4 * 2 & 3;
    return {from_fp16(d) * scales[i / 16], (four_bits | two_bits << 4) - 32};
  }
};

using Block = BlockOf<kType>;

// A span is 256 weights of a row: one block or eight, in kSpanBytes.
constexpr int kSpanWeights = 256;
static_assert(kSpanBytes == kSpanWeights / Block::kWeights * sizeof(Block));

// x may be rounded in groups of this many values.
constexpr int kGroupValues = 32;

enum class Activation : int { none, silu, gelu };

// weights and gate are [rows, columns / Block::kWeights] of Block, and may be read up to the next
// multiple of 16 bytes. x is [vectors, columns]. bias, gate_bias and y are [vectors, rows].
struct Problem {
  int rows;               // Up to 524,288.
  int columns;            // A multiple of 256, up to 65,536.
  int vectors;            // 1 to 8.
  Activation activation;  // With none, gate and gate_bias play no part.
  int biases;             // 0 adds none, 1 adds bias, and 2 gate_bias as well.
  int padding;
};

}  // namespace ak
