#pragma once

namespace ak {

constexpr float kEpsilon = 1e-5f;
constexpr int kMaxWidth = 16384;

// x, residual, sum and out are [rows, width], and weight is [width]. All are contiguous and start
// on a 16-byte boundary. width is a multiple of 8 up to kMaxWidth, and rows * width < 2^31.
struct Problem {
  int rows;
  int width;
};

}  // namespace ak
