#include "describe.hpp"

// The standard headers that a target may include must not first be read inside the namespace.
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

// Keeps the stand-ins for CUDA from the linker, which also drops all but describe().
namespace {
#include <autokernel/cuda_on_host.hpp>
// Nothing here has a block, and `extern __shared__` must still compile.
#undef __shared__
#define __shared__
#include <autokernel/target.cuh>

#include "target.cu"
}  // namespace

void describe_on_host(const int64_t* fields, void* problem, double* spans, int tensors) {
  ak::Size size;
  memcpy(&size, fields, sizeof size);
  ak::Problem described = {};
  ak::Description description;
  describe(size, described, description);
  memcpy(problem, &described, sizeof described);
  for (int i = 0; i < tensors; ++i) {
    const ak::Extent& extent = description.tensors[i];
    spans[i] = (extent.pieces - 1.0) * extent.piece_stride_bytes + extent.bytes;
  }
}
