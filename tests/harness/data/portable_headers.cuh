// The headers that people include, as far as the CPU device has them.
#include <assert.h>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>
#include <cuda_runtime.h>
#include <float.h>
#include <math.h>
#include <stdint.h>

#include <algorithm>
#include <array>
#include <autokernel/kernel.cuh>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda/std/limits>
#include <limits>
#include <type_traits>
#include <utility>

namespace cg = cooperative_groups;

// Every compiler must choose the same overloads.
static_assert(std::is_same_v<std::int64_t, long> && std::is_same_v<uint64_t, std::size_t>);
static_assert(std::numeric_limits<float>::max() == FLT_MAX &&
              std::numeric_limits<float>::min() == FLT_MIN);
static_assert(cuda::std::numeric_limits<int>::max() == INT_MAX && INT64_MAX == LLONG_MAX);

// 1, for any lane, unless one of these functions is wrong.
__device__ float one(int lane, const void* input) {
  __shared__ int copied[256];
  __pipeline_memcpy_async(&copied[threadIdx.x], input, offsetof(int2, y));
  __pipeline_commit();
  __pipeline_wait_prior(0);
  if (copied[threadIdx.x] != *static_cast<const int*>(input)) return NAN;

  const float angle = 1e6f * lane;  // Large enough to need sinf's table.
  const float circle = sinf(angle) * std::sin(angle) + cosf(angle) * cosf(angle);
  const __half2 halves = __floats2half2_rn(2049, 0x1p-24f);
  const std::pair<float, float> rounded{__low2float(halves), __high2float(halves)};
  const std::array<float, 1> saturated{static_cast<float>(__nv_fp8_e4m3(1e3f + lane))};
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const float lanes = cg::reduce(warp, std::max(circle, 0.0f), cg::plus<float>());
  return lanes / 32 * (rounded.first - 2047) * rounded.second * 0x1p24f * saturated[0] / 448;
}
