#pragma once

namespace ak {

constexpr int kBlockWeights = 256;
constexpr int kGroupWeights = 32;
constexpr int kMaxColumns = 32768;

// The value of a finite fp16 number, subnormal ones included.
__device__ inline float from_fp16(unsigned short bits) {
  return __uint_as_float((bits & 0x8000U) << 16 | (bits & 0x7FFFU) << 13) * 0x1p112f;
}

// 256 weights in 8 groups, in the 144 bytes that a GGUF file holds for them.
struct alignas(16) Block {
  unsigned short d;     // fp16
  unsigned short dmin;  // fp16
  // Six bits of scale and six of minimum for each group. Those of groups 4 to 7 have their low four
  // bits in the last four bytes, and their high two on top of those of groups 0 to 3.
  unsigned char packed[12];
  // Each 32 bytes hold an even group in their low four bits and the next group in their high four.
  unsigned char quants[128];

  __device__ int scale(int group) const {
    if (group < 4) return packed[group] & 63;
    return (packed[group + 4] & 15) | packed[group - 4] >> 6 << 4;
  }

  __device__ int minimum(int group) const {
    if (group < 4) return packed[group + 4] & 63;
    return packed[group + 4] >> 4 | packed[group] >> 6 << 4;
  }

  __device__ int quant(int index) const {
    return quants[index / 64 * 32 + index % 32] >> (index / 32 % 2 * 4) & 15;
  }

  __device__ float weight(int index) const {
    const int group = index / kGroupWeights;
    return from_fp16(d) * scale(group) * quant(index) - from_fp16(dmin) * minimum(group);
  }
};

// weights is [rows, columns / kBlockWeights] of Block, x is [columns] and y is [rows]. All are
// contiguous and start on a 16-byte boundary. columns is a multiple of kBlockWeights up to
// kMaxColumns, and the weights take less than 2 GiB.
struct Problem {
  int rows;
  int columns;
};

}  // namespace ak
