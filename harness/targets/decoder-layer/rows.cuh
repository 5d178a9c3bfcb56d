#pragma once

// Random weights and hidden states, their products in fp32, and the accuracy rule:
//
//   error = |found - expected| / |size|, in the L2 norm over a head or 64 columns.
//
// A value's size is what it would be without cancellation, so nothing needs an absolute tolerance.

#include <autokernel/target.cuh>

namespace rows {

using ak::Element;

// fp16 rounds 8 times finer than bf16, and its sums are held to a quarter of the tolerance.
constexpr float kStrictness = ak::kFp16 ? 4 : 1;
// Under this, fp16 has fewer digits.
constexpr float kLeastSize = ak::kFp16 ? 0x1p-14f : 1e-18f;
constexpr int kUnitColumns = 64;

struct alignas(16) Chunk {
  Element values[8];
};

__device__ inline uint64_t draw(const ak::Trial& trial, ak::Tensor tensor, uint64_t index) {
  return ak::random_bits(ak::random_bits(trial.seed, static_cast<int>(tensor)), index);
}

// `count` is a multiple of 8. `shape(index, value)` gets values with a variance of 1.
template <typename Shape>
__device__ void fill(const ak::Trial& trial, ak::Tensor tensor, Element* data, long long count,
                     Shape shape) {
  for (long long index = ak::grid_thread(); index < count / 8; index += ak::grid_threads()) {
    const uint64_t bits[2] = {draw(trial, tensor, 2 * index), draw(trial, tensor, 2 * index + 1)};
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float uniform = static_cast<int16_t>(bits[i / 4] >> i % 4 * 16) * 0x1p-15f;
      chunk.values[i] = Element(shape(8 * index + i, 1.7320508f * uniform));
    }
    reinterpret_cast<Chunk*>(data)[index] = chunk;
  }
}

// It keeps the size of what it multiplies, times `gain`.
__device__ inline void fill_matrix(const ak::Trial& trial, ak::Tensor tensor, Element* data,
                                   long long outputs, int inputs, float gain = 1) {
  const float scale = gain * rsqrtf(inputs);
  fill(trial, tensor, data, outputs * inputs,
       [scale](long long, float value) { return value * scale; });
}

__device__ inline float norm_weight(long long, float value) {
  return 1 + 0.5f * value;
}

// In a hard round the rows take the first `families` in turn.
__device__ inline ak::Family family_of(const ak::Trial& trial, int row, int families) {
  if (trial.round == ak::kPlainRound) return ak::Family::normal;
  return static_cast<ak::Family>((trial.seed % families + trial.round * trial.problem.batch + row) %
                                 families);
}

__device__ inline void fill_x(const ak::Trial& trial, int families) {
  const int hidden = trial.problem.hidden;
  fill(trial, ak::Tensor::x, trial.x, trial.problem.batch * hidden, [&](int index, float value) {
    const ak::Family family = family_of(trial, index / hidden, families);
    if (family == ak::Family::large) return value * (ak::kFp16 ? 3e4f : 1e6f);
    if (family == ak::Family::tiny) return value * 1e-3f;
    if (family == ak::Family::outliers && index % 509 == 7) return value * 300;
    return family == ak::Family::zeros ? 0 : value;
  });
}

struct Value {
  float expected;
  float size;
};

// Of a row with a row of a matrix. `norm`, unless it is null, multiplies the row first.
__device__ inline Value product(const Element* row, const Element* norm, const Element* weights,
                                int count) {
  float sum = 0;
  float squares = 0;
#pragma unroll 2
  for (int index = 0; index < count / 8; ++index) {
    const Chunk left = reinterpret_cast<const Chunk*>(row)[index];
    const Chunk right = reinterpret_cast<const Chunk*>(weights)[index];
    const Chunk gains = norm == nullptr ? left : reinterpret_cast<const Chunk*>(norm)[index];
    float part = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float term = static_cast<float>(left.values[i]) * static_cast<float>(right.values[i]) *
                         (norm == nullptr ? 1 : static_cast<float>(gains.values[i]));
      part += term;
      squares += term * term;
    }
    sum += part;
  }
  return {sum, fmaxf(fabsf(sum), sqrtf(squares))};
}

__device__ inline Value plus(Value value, float term) {
  const float sum = value.expected + term;
  return {sum, fmaxf(value.size, fabsf(sum))};
}

// A row after RMS normalisation. A whole block makes one.
class Normalised {
 public:
  __device__ Normalised(const Element* row, const Element* norm, int count, float eps)
      : row_(row), norm_(norm), count_(count) {
    float squares = 0;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      squares += static_cast<float>(row[i]) * static_cast<float>(row[i]);
    }
    scale_ = 1 / sqrtf(ak::block_sum(squares) / count + eps);
  }

  __device__ Value times(const Element* matrix, long long output) const {
    const Value raw = product(row_, norm_, matrix + output * count_, count_);
    return {raw.expected * scale_, raw.size * scale_};
  }

 private:
  const Element* row_;
  const Element* norm_;
  int count_;
  float scale_;
};

// A whole block calls this. `value_at(i)` is the reference for found[i].
template <typename ValueAt>
__device__ float error_of(const Element* found, int count, ValueAt value_at) {
  float misses = 0;
  float sizes = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    const Value value = value_at(i);
    const float miss = ak::error_of(found[i], value.expected, 1);
    misses += miss * miss;
    sizes += value.size * value.size + kLeastSize * kLeastSize;
  }
  return kStrictness * sqrtf(ak::block_sum(misses) / ak::block_sum(sizes));
}

// Shares a [batch, width] tensor among the blocks: `visit(row, first, count)`.
template <typename Visit>
__device__ void for_each_unit(int batch, int width, int columns, Visit visit) {
  // The last unit ends with the row, and so overlaps the one before: a few columns are no sample.
  const int count = min(columns, width);
  const int units = ak::ceil_div(width, count);
  for (int unit = blockIdx.x; unit < batch * units; unit += gridDim.x) {
    visit(unit % batch, min(unit / batch * count, width - count), count);
  }
}

}  // namespace rows
