#pragma once

// How the matrix is cut into tiles. The thread blocks take them in turn, so that together they
// sweep through memory.
//
// A tile has 16 lines: up to 16 rows, or up to 8 rows and the same rows of the gate. Its width is a
// slice, which is a span for each warp. A block goes down a panel of its tiles once for each slice,
// then writes that panel's results and starts the next.

#include <autokernel/kernel.cuh>

constexpr int kTileLines = 16;
constexpr int kHalfLines = 8;

// The rows of a tile, the tiles of a block, and the spans of a row.
enum Arg { kTileRows, kTiles, kSpans };

__host__ __device__ inline bool is_gated(const ak::Problem& problem) {
  return problem.activation != ak::Activation::none;
}

// Copies move whole, aligned chunks. So a line of Q6_K starts some way into its first one: its
// skew.
constexpr unsigned kChunkBytes = 16;
constexpr bool kIsSkewed = ak::kSpanBytes % kChunkBytes != 0;

struct Chunks {
  const uint8_t* start;
  unsigned bytes;
};

// A line of this block's tiles. A slice goes by its first span.
class Line {
 public:
  __device__ Line(const ak::Call& call, unsigned line)
      : call_(call),
        matrix_(is_gated(call) && line >= kHalfLines ? call.gate : call.weights),
        in_tile_(is_gated(call) ? line % kHalfLines : line) {}

  __device__ int row(int tile) const {
    return (tile * gridDim.x + blockIdx.x) * call_.args[kTileRows] + in_tile_;
  }

  // Of the tile's rows, from this one on. Past the last, it is 0 or less.
  __device__ int rows_left(int tile) const {
    return min(call_.args[kTileRows] - in_tile_, call_.rows - row(tile));
  }

  __device__ unsigned skew(int tile, int slice) const {
    return kIsSkewed ? spans_before(tile, slice) * ak::kSpanBytes % kChunkBytes : 0;
  }

  __device__ Chunks chunks(int tile, int slice, int most_spans) const {
    const unsigned before = skew(tile, slice);
    unsigned bytes = before + min(most_spans, call_.args[kSpans] - slice) * ak::kSpanBytes;
    if (kIsSkewed) bytes = ak::ceil_div(bytes, kChunkBytes) * kChunkBytes;
    return {matrix_ + uint64_t{spans_before(tile, slice)} * ak::kSpanBytes - before,
            rows_left(tile) > 0 ? bytes : 0};
  }

 private:
  __device__ unsigned spans_before(int tile, int slice) const {
    return row(tile) * call_.args[kSpans] + slice;
  }

  const ak::Call& call_;
  const uint8_t* matrix_;
  int in_tile_;
};
