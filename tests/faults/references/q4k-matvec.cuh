#pragma once

#include "common.cuh"

// Rounds towards zero. The value must be in fp16's range.
__device__ inline unsigned short to_fp16(float value) {
  return (value < 0 ? 0x8000 : 0) | __float_as_uint(fabsf(value) * 0x1p-112f) >> 13;
}

__device__ inline void fill_blocks(void* weights, long long bytes, uint64_t seed, Values d,
                                   Values dmin) {
  const long long blocks = bytes / sizeof(ak::Block);
  for (long long i = ak::grid_thread(); i < blocks; i += ak::grid_threads()) {
    ak::Block& block = static_cast<ak::Block*>(weights)[i];
    const uint64_t own_seed = ak::random_bits(seed, i);
    block.d = to_fp16(d.draw(own_seed, 0));
    block.dmin = to_fp16(dmin.draw(own_seed, 1));
    for (int at = 0; at < 12; ++at) block.packed[at] = ak::random_bits(own_seed, 2 + at);
    for (int at = 0; at < 128; ++at) block.quants[at] = ak::random_bits(own_seed, 14 + at);
  }
}

__device__ inline void compare_with_reference(const ak::Trial& trial) {
  const auto [rows, columns] = trial.problem;
  const ak::Block* blocks = reinterpret_cast<const ak::Block*>(trial.weights);
  Worst worst;
  for (long long row = ak::grid_thread(); row < rows; row += ak::grid_threads()) {
    double sum = 0;
    double squares = 0;
    for (int column = 0; column < columns; ++column) {
      const ak::Block& block = blocks[(row * columns + column) / ak::kBlockWeights];
      const int index = column % ak::kBlockWeights;
      const int group = index / ak::kGroupWeights;
      const double x = trial.x[column];
      const double scaled = x * ak::from_fp16(block.d) * (block.scale(group) * block.quant(index));
      const double offset = x * ak::from_fp16(block.dmin) * block.minimum(group);
      sum += scaled - offset;
      squares += scaled * scaled + offset * offset;
    }
    worst.add(trial.y[kMargin + row] - sum, fmax(fabs(sum), sqrt(squares)));
  }
  worst.report(trial);
}
