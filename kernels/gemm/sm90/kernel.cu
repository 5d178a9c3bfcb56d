// A matrix product for Hopper. It has three paths, for few, some and many rows of a; this file
// gives their shapes and chooses among them.
#include <autokernel/kernel.cuh>

#include "few_rows.cuh"
#include "many_rows.cuh"
#include "some_rows.cuh"

using Stream8 = FewRows<StreamShape{
    .input_rows = 8, .weight_rows = 16, .step_columns = 128, .stages = 2, .warps = 8}>;
using Stream16 = FewRows<StreamShape{
    .input_rows = 16, .weight_rows = 16, .step_columns = 64, .stages = 3, .warps = 8}>;

#define STREAM_ENTRY(Path, name)                                  \
  extern "C" __global__ void __launch_bounds__(Path::kThreads, 1) \
      name(const __grid_constant__ ak::Call call) {               \
    Path::run(call);                                              \
  }
STREAM_ENTRY(Stream8, stream_8)
STREAM_ENTRY(Stream16, stream_16)

// Rows, columns and panels in a step. Two panels halve the barriers of a narrow tile, and let a
// flat one read longer runs of b.
// clang-format off
#define FOR_EACH_TILE(DO)                                                          \
  DO(64, 32, 2) DO(64, 64, 2) DO(64, 96, 1) DO(64, 128, 1) DO(64, 224, 2)          \
  DO(128, 96, 1) DO(128, 128, 1) DO(128, 160, 1) DO(128, 192, 1) DO(128, 224, 1)   \
  DO(128, 256, 1)
// clang-format on

#define MAPPED_ENTRY(name, ...)                                                                  \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__::kThreads, 1)                         \
      name(const __grid_constant__ ak::Call call, const __grid_constant__ ak::TensorMaps maps) { \
    __VA_ARGS__::run(call, maps);                                                                \
  }
#define TILE_ENTRY(rows, columns, panels) \
  MAPPED_ENTRY(tile_##rows##x##columns, SomeRows<rows, columns, panels>)
FOR_EACH_TILE(TILE_ENTRY)

MAPPED_ENTRY(persistent, ManyRows)

// Replaces the plan if this path costs less than any before it.
template <typename Path, ak::KernelName kName>
__host__ __device__ void consider(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan,
                                  long long& least) {
  if (Path::cost(problem, gpu) >= least) return;
  least = Path::cost(problem, gpu);
  plan.launch_count = plan.tensor_map_count = 0;
  plan.launch<kName>(Path::configure(problem, gpu, plan));
}

// Over a few rounds, tiles that fit the problem gain more than persistent blocks do. Over many, the
// persistent blocks win unless they are mostly multiplying padding.
__host__ __device__ inline bool suits_persistent(const ak::Problem& problem, const ak::Gpu& gpu) {
  return ManyRows::utilization(problem, gpu) > (ManyRows::rounds(problem, gpu) <= 3 ? 0.9 : 0.65);
}

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  if (problem.m <= 8) {
    plan.launch<"stream_8">(Stream8::configure(problem, gpu));
  } else if (Stream16::cut(problem, gpu).waves == 1) {
    plan.launch<"stream_16">(Stream16::configure(problem, gpu));
  } else if (suits_persistent(problem, gpu)) {
    plan.launch<"persistent">(ManyRows::configure(problem, gpu, plan));
  } else {
    long long least = 1LL << 62;
#define CONSIDER_TILE(rows, columns, panels) \
  consider<SomeRows<rows, columns, panels>, "tile_" #rows "x" #columns>(problem, gpu, plan, least);
    FOR_EACH_TILE(CONSIDER_TILE)
  }
}
