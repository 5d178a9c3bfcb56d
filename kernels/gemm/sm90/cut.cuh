#pragma once

// How c is cut where each block takes one tile.

#include <autokernel/kernel.cuh>

struct Cut {
  int rows, columns;  // Of a tile.
  int down, across;   // Tiles.
  int waves;
};

// Tiles within the given size, in the fewest waves, and narrowed until they fill those waves: a few
// blocks left over for a last wave could not keep the memory busy.
__host__ __device__ inline Cut cut_evenly(const ak::Problem& problem, int most_rows,
                                          int most_columns, int column_multiple,
                                          int blocks_at_once) {
  const long long down = ak::ceil_div(problem.m, most_rows);
  const long long waves =
      ak::ceil_div(down * ak::ceil_div(problem.n, most_columns), blocks_at_once);
  const long long room_across = waves * blocks_at_once / down;
  const long long even = ak::ceil_div(problem.n, room_across * column_multiple) * column_multiple;
  const long long columns = even < problem.n ? even : problem.n;
  return {.rows = static_cast<int>(ak::ceil_div(problem.m, down)),
          .columns = static_cast<int>(columns),
          .down = static_cast<int>(down),
          .across = static_cast<int>(ak::ceil_div(problem.n, columns)),
          .waves = static_cast<int>(waves)};
}

// Where a launch's arguments hold the tile's size.
enum CutArg { kArgRows, kArgColumns };
