#pragma once

// A launch that multiplies up to 16 rows by a matrix, and overlaps the launch before it: a block
// fills its stages with weights, and only then waits for its inputs. An Operation is made from the
// call and says what to multiply and where the results go:
//
//   depth(), input(row), weights(output), store(row, output, sums)
//   norm()                 if the inputs are to be normalised: the norm's weights
//   addends(row, output)   if any: those of an even output and the next, packed

#include "dynamic_shared.cuh"
#include "normaliser.cuh"

using ak::Element;

// Each shape takes 96 KB, so that two blocks share a multiprocessor of an H100. A block of the next
// launch then starts as one of these ends, and its weights keep memory busy through the wait.
constexpr int kStreamWarps = 8;      // knob: 4 8
constexpr int kFewColumns = 128;     // knob: 64 128
constexpr int kFewStages = 2;        // knob: 1 2 3 4
constexpr int kNarrowStages = 3;     // knob: 2 3
constexpr int kWideWeightRows = 32;  // knob: 24 32
// Whether the next launch may start when this one's last block starts, or only once that has its
// sums.
constexpr int kReleaseEarly = 1;  // knob: 0 1
// Whether the waves after the first also fill all stages before they ask for their inputs.
constexpr int kFillEveryWave = 0;  // knob: 0 1

// For up to 8 rows; for 16 in one wave; and for 16 in several, where narrow tiles would read as
// many inputs as weights.
constexpr StreamShape kFew{8, 16, kFewColumns, kFewStages, kStreamWarps, true};
constexpr StreamShape kNarrow{16, 16, 64, kNarrowStages, kStreamWarps, true};
constexpr StreamShape kWide{16, kWideWeightRows, 64, 2, kStreamWarps, true};

enum ProductArg { kArgOutputs, kArgTileOutputs, kArgFirstWave, kFirstOwnArg };

template <typename Operation>
concept Normalising = requires {
  &Operation::norm;
};

template <StreamShape kShape>
struct Product {
  using Stream = WeightStream<kShape, Element>;
  struct Shared {
    typename Stream::Shared stream;
    typename Normaliser<kShape>::Squares squares;
  };
  static constexpr int kThreads = 32 * kShape.warps;

  __host__ __device__ static int blocks_at_once(const ak::Gpu& gpu) {
    // With few rows, wider tiles and fewer early requests gain more than even waves.
    if (kShape.input_rows <= 8) return gpu.multiprocessors;
    constexpr int kDriverBytes = 1024;  // Of shared memory, for each block.
    const int resident = gpu.shared_bytes_per_multiprocessor / (sizeof(Shared) + kDriverBytes);
    return (resident > 1 ? resident : 1) * gpu.multiprocessors;
  }

  __host__ __device__ static int waves(int batch, int outputs, const ak::Gpu& gpu) {
    const int tiles =
        ak::ceil_div(batch, kShape.input_rows) * ak::ceil_div(outputs, kShape.weight_rows);
    return ak::ceil_div(tiles, blocks_at_once(gpu));
  }

  // Tiles are narrowed until they fill their waves: a few blocks could not keep the memory busy.
  __host__ __device__ static ak::LaunchConfig configure(int batch, int outputs, const ak::Gpu& gpu,
                                                        auto... own_args) {
    const int down = ak::ceil_div(batch, kShape.input_rows);
    const int across = waves(batch, outputs, gpu) * blocks_at_once(gpu) / down;
    const int even = 2 * ak::ceil_div(outputs, 2 * across);
    const int width = even < 8 ? 8 : even;
    return {.grid = {ak::ceil_div(outputs, width), down},
            .block = kThreads,
            .shared_bytes = sizeof(Shared),
            .dependent = true,
            .args = {outputs, width, blocks_at_once(gpu), own_args...}};
  }

  template <typename Operation>
  __device__ static void run(const ak::Call& call) {
    if (kReleaseEarly) ptx::griddepcontrol_launch_dependents();
    Shared& shared = dynamic_shared<Shared>();
    const Operation operation{call};
    const int top = blockIdx.y * kShape.input_rows;
    const int left = blockIdx.x * call.args[kArgTileOutputs];
    const int rows = min(kShape.input_rows, call.batch - top);
    const int outputs = min(call.args[kArgTileOutputs], call.args[kArgOutputs] - left);
    Stream stream(shared.stream, operation.depth(), outputs,
                  [&](int i) { return operation.weights(left + i); });
    const bool fills =
        kFillEveryWave || blockIdx.y * gridDim.x + blockIdx.x < call.args[kArgFirstWave];
    if (fills) stream.fill_stages();
    auto treatment = treatment_for(operation, shared);
    ptx::griddepcontrol_wait();

    // Requested now, and left packed so that nothing waits for them before the epilogue.
    uint32_t addends[kPairs] = {};
    if constexpr (requires { operation.addends(0, 0); }) {
      for_each_pair(rows, outputs, [&](int i, int row, int output) {
        addends[i] = operation.addends(top + row, left + output);
      });
    }

    stream.multiply(
        rows, [&](int row) { return operation.input(top + row); }, treatment, fills);
    if (!kReleaseEarly) ptx::griddepcontrol_launch_dependents();

    for_each_pair(rows, outputs, [&](int i, int row, int output) {
      float factor = 1;
      if constexpr (Normalising<Operation>) factor = treatment.factor(row, call.eps);
      const float2 sums = stream.sum_pair(row, output);
      const float2 addend = ptx::unpack<Element>(addends[i]);
      operation.store(top + row, left + output,
                      {sums.x * factor + addend.x, sums.y * factor + addend.y});
    });
  }

 private:
  static constexpr int kPairs = ak::ceil_div(kShape.input_rows * kShape.weight_rows, 2 * kThreads);

  template <typename Operation>
  __device__ static auto treatment_for(const Operation& operation, Shared& shared) {
    if constexpr (Normalising<Operation>) {
      return Normaliser<kShape>(shared.squares, operation.norm(), operation.depth());
    } else {
      return PlainInputs{};
    }
  }

  // The pairs of results that this thread finishes.
  template <typename Visit>
  __device__ static void for_each_pair(int rows, int outputs, Visit visit) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int element = 2 * (i * kThreads + threadIdx.x);
      const int row = element / kShape.weight_rows;
      const int output = element % kShape.weight_rows;
      if (row < rows && output < outputs) visit(i, row, output);
    }
  }
};

template <ak::KernelName kFewName, ak::KernelName kNarrowName, ak::KernelName kWideName>
__host__ __device__ void plan_product(int batch, int outputs, const ak::Gpu& gpu, ak::Plan& plan,
                                      auto... own_args) {
  if (batch <= kFew.input_rows) {
    plan.launch<kFewName>(Product<kFew>::configure(batch, outputs, gpu, own_args...));
  } else if (Product<kNarrow>::waves(batch, outputs, gpu) == 1) {
    plan.launch<kNarrowName>(Product<kNarrow>::configure(batch, outputs, gpu, own_args...));
  } else {
    plan.launch<kWideName>(Product<kWide>::configure(batch, outputs, gpu, own_args...));
  }
}

#define PRODUCT_ENTRY(name, Operation, kShape)                               \
  extern "C" __global__ void __launch_bounds__(Product<kShape>::kThreads, 2) \
      name(const __grid_constant__ ak::Call call) {                          \
    Product<kShape>::run<Operation>(call);                                   \
  }

// Defines an operation's three kernels, and plan_NAME, which launches the one that suits. The
// operation finds its own arguments from kFirstOwnArg on.
#define PRODUCT(name, Operation)                                                          \
  PRODUCT_ENTRY(name##_few, Operation, kFew)                                              \
  PRODUCT_ENTRY(name##_narrow, Operation, kNarrow)                                        \
  PRODUCT_ENTRY(name##_wide, Operation, kWide)                                            \
  __host__ __device__ inline void plan_##name(int batch, int outputs, const ak::Gpu& gpu, \
                                              ak::Plan& plan, auto... own_args) {         \
    plan_product<#name "_few", #name "_narrow", #name "_wide">(batch, outputs, gpu, plan, \
                                                               own_args...);              \
  }
