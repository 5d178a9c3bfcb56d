#pragma once

#include <cooperative_groups.h>

namespace cooperative_groups {

template <typename T>
struct plus {
  T operator()(T a, T b) const { return a + b; }
};
template <typename T>
struct less {
  T operator()(T a, T b) const { return b < a ? b : a; }
};
template <typename T>
struct greater {
  T operator()(T a, T b) const { return a < b ? b : a; }
};

template <unsigned kSize, typename T>
T reduce(thread_block_tile<kSize> tile, T value, auto combine) {
  for (int ranks = kSize / 2; ranks > 0; ranks /= 2)
    value = combine(value, tile.shfl_xor(value, ranks));
  return value;
}

}  // namespace cooperative_groups
