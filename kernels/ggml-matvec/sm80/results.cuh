#pragma once

// From the warps' partial sums to y.

#include "ring.cuh"

// One warp's sums for one vector, in a line of a tile's upper half and in the line 8 below.
using Partial = float2;

__device__ inline Partial sum_of(Partial a, Partial b) {
  return {a.x + b.x, a.y + b.y};
}

// A panel's tiles times the vectors. Longer panels take more shared memory, and stop less often.
constexpr int kPanelSize = 32;  // knob: 16 32
static_assert(kPanelSize * kHalfLines <= kWarps * 32, "each partial needs a thread");

// The elements of y that a thread finishes: two, or one if there is a gate.
class Results {
 public:
  // Asks for the biases long before they are needed.
  __device__ Results(const ak::Call& call, int tile, int line, int vector, bool is_wanted)
      : call_(call), at_(vector * call.rows + Line(call, line).row(tile)) {
    rows_ = is_wanted && vector < call.vectors ? Line(call, line).rows_left(tile) : 0;
    if (rows_ <= 0 || call.biases == 0) return;
    biases_.x = call.bias[at_];
    if (rows_ > kHalfLines) biases_.y = call.bias[at_ + kHalfLines];
    if (is_gated(call) && call.biases > 1) biases_.y = call.gate_bias[at_];
  }

  // `first` is the first warp's partial, and the next warp's is kStride further on.
  template <int kStride>
  __device__ void write(const Partial* first) const {
    if (rows_ <= 0) return;
    const auto [upper, lower] = sum_of(total_of<kWarps, kStride>(first), biases_);
    call_.y[at_] = is_gated(call_) ? upper * activate(lower) : upper;
    if (rows_ > kHalfLines) call_.y[at_ + kHalfLines] = lower;
  }

 private:
  template <int kCount, int kStride>
  __device__ static Partial total_of(const Partial* first) {
    if constexpr (kCount == 1) {
      return *first;
    } else {
      return sum_of(total_of<kCount / 2, kStride>(first),
                    total_of<kCount / 2, kStride>(first + kCount / 2 * kStride));
    }
  }

  // GELU's tanh form is a sigmoid too, of a cubic.
  __device__ float activate(float g) const {
    const bool is_silu = call_.activation == ak::Activation::silu;
    return __fdividef(g, 1 + __expf(-g * (is_silu ? 1 : 1.5957691f + 0.07135482f * g * g)));
  }

  const ak::Call& call_;
  int at_;
  int rows_;  // Of the tile, from the upper line on.
  float2 biases_ = {};
};
