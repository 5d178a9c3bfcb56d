#pragma once

// The reference and the accuracy rule. A weight is step * quant - offset, and
//
//   error = |y - sum w x| / max(|sum w x|, sqrt(sum ((8 step)^2 + offset^2) x^2)).
//
// The second term is the size of the two sums that make up y, before they cancel. So a kernel may
// take the offsets out of the inner loop, and a y near zero needs no absolute tolerance.

#include <autokernel/target.cuh>

#include "inputs.cuh"

namespace q4k {

// The whole block of threads works on one row.
__device__ inline float row_error(const ak::Trial& trial, int row) {
  const int columns = trial.problem.columns;
  const ak::Block* blocks =
      reinterpret_cast<const ak::Block*>(trial.weights) + row * (columns / ak::kBlockWeights);
  double sum = 0;
  float squares = 0;
  for (int column = threadIdx.x; column < columns; column += blockDim.x) {
    const ak::Block& block = blocks[column / ak::kBlockWeights];
    const int index = column % ak::kBlockWeights;
    const float x = trial.x[column];
    const float middle = ak::from_fp16(block.d) * block.scale(index / ak::kGroupWeights) * 8 * x;
    const float offset = ak::from_fp16(block.dmin) * block.minimum(index / ak::kGroupWeights) * x;
    sum += block.weight(index) * x;
    squares += middle * middle + offset * offset;
  }
  const float expected = ak::block_sum(static_cast<float>(sum));
  const float size = fmaxf(fabsf(expected), sqrtf(ak::block_sum(squares)));
  return fabsf(trial.y[row] - expected) / fmaxf(size, 1e-30f);
}

}  // namespace q4k

// Every row, or for a spot check a secret one from each stretch.
__device__ void compare_outputs(const ak::Trial& trial) {
  const int rows = trial.problem.rows;
  const int stretch = trial.thorough ? 1 : ak::ceil_div(rows, 256);
  for (int first = blockIdx.x * stretch; first < rows; first += gridDim.x * stretch) {
    const int row = first + q4k::draw(trial, q4k::kRows, first) % min(stretch, rows - first);
    const float error = q4k::row_error(trial, row);
    if (threadIdx.x == 0) trial.report(q4k::family_of(trial), error, (row + 0.5f) / rows);
  }
}
