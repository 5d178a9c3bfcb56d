#pragma once

// RMS normalisation inside a product, so that it needs no pass of its own. The norm's weights go
// into the input's fragments, the squares are summed on the way, and the epilogue divides.

#include "weight_stream.cuh"

template <StreamShape kShape>
class Normaliser {
 public:
  using Squares = float[kShape.warps][kShape.input_rows];

  // Reads weights only, so it may come before the wait for the previous launch.
  __device__ Normaliser(Squares& shared, const ak::Element* norm, int k)
      : shared_(shared), norm_(norm), k_(k) {
    if (blockIdx.x + threadIdx.x == 0) ptx::prefetch_l2_bulk(norm, k * sizeof *norm);
    prepare_step(WeightStream<kShape>::column_of(0));
    prepare_step(WeightStream<kShape>::column_of(1));
    ptx::pmevent();  // Or ptxas moves those loads behind the wait.
  }

  // Two steps ahead, since a load takes as long as the weights that were asked for before it.
  __device__ void prepare_step(unsigned first_column) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const unsigned column = first_column + 64 * run + threadIdx.x % 32 * 2;
      gains_[run] = next_gains_[run];
      next_gains_[run] = column < k_ ? __ldg(reinterpret_cast<const uint32_t*>(norm_ + column)) : 0;
    }
  }

  // The fragments hold 32 columns, from `chunk` on, of rows g and g + 8.
  template <typename Sums>
  __device__ void treat(uint32_t (&first)[4], uint32_t (&second)[4], int chunk, Sums& sums) {
    float2 gains[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int holder = 4 * (chunk % 8 + i) + threadIdx.x % 4;
      gains[i] = ptx::unpack<ak::Element>(__shfl_sync(~0U, gains_[chunk / 8], holder));
    }
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      const auto pair = [&](int i) -> uint32_t& {
        return (i < 2 ? first : second)[i % 2 * 2 + half];
      };
      float2 values[4];
      float squares = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        values[i] = ptx::unpack<ak::Element>(pair(i));
        squares += values[i].x * values[i].x + values[i].y * values[i].y;
      }
      squares_[half] += squares;
      // Unnormalised, a value times its gain could leave fp16's range at either end.
      if (ak::kFp16) rescale(sums, half, rsqrtf(ptx::quad_sum(squares) / 32 + 1e-12f));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        pair(i) = ptx::pack<ak::Element>(values[i].x * scales_[half] * gains[i].x,
                                         values[i].y * scales_[half] * gains[i].y);
      }
    }
  }

  template <typename Sums>
  __device__ void finish(Sums& sums) {
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      if (ak::kFp16) rescale(sums, half, 1);
      const float squares = ptx::quad_sum(squares_[half]);
      if (threadIdx.x % 4 == 0)
        shared_[threadIdx.x / 32][threadIdx.x % 32 / 4 + 8 * half] = squares;
    }
  }

  // What a row's sums must be multiplied by, once the product has ended.
  __device__ float factor(int row, float eps) const {
    float squares = 0;
#pragma unroll
    for (int warp = 0; warp < kShape.warps; ++warp) squares += shared_[warp][row];
    return rsqrtf(squares / k_ + eps);
  }

 private:
  static_assert(kShape.input_rows <= 16);
  static constexpr int kHalves = kShape.input_rows / 8;
  static constexpr int kRuns = kShape.step_columns / 64;

  template <typename Sums>
  __device__ void rescale(Sums& sums, int half, float scale) {
    const float change = scale * ptx::rcp(scales_[half]);
    scales_[half] = scale;
#pragma unroll
    for (auto& tile : sums) {
      tile[2 * half] *= change;
      tile[2 * half + 1] *= change;
    }
  }

  Squares& shared_;
  const ak::Element* const norm_;
  const unsigned k_;
  uint32_t gains_[kRuns];  // A lane holds two of each run of 64 columns.
  uint32_t next_gains_[kRuns] = {};
  float squares_[2] = {};
  float scales_[2] = {1, 1};  // Of the inputs, and so of the sums.
};
