#pragma once

// The main loop of a product with few input rows, on any card since Ampere. A block multiplies a
// few rows of weights, which it reads once and in place. Its warps take steps along k in turn, each
// through cp.async stages of its own, so the loop has no block-wide barrier.
//
//   WeightStream<kShape> stream(shared, k, weight_rows, weight_row);  // Requests weights.
//   ...                                                              // Prologue.
//   stream.multiply(input_rows, input_row);
//   ... stream.sum_pair(input, weight) ...                           // Epilogue.
//
// weight_row(i) and input_row(i) give the start of a row, on a 16-byte boundary. They may be asked
// for any row of the shape; those past the count are not read.

#include <autokernel/ptx/sm80.cuh>

struct StreamShape {
  int input_rows;    // The most that a block takes: 8, or a multiple of 16.
  int weight_rows;   // The most that a block takes: a multiple of 8.
  int step_columns;  // 64, 128 or 256.
  int stages;
  int warps;
  bool may_fill = false;  // Whether fill_stages() may be called.
};

// Rows of one step in shared memory. Their 16-byte chunks are swizzled against bank conflicts.
template <int kRows, int kColumns>
struct StepRows {
  __device__ uint32_t address(unsigned row, unsigned chunk) const {
    return ptx::shared_address(this) + row * sizeof chunks[0] + (chunk ^ row % 8) * sizeof(uint4);
  }

  uint4 chunks[kRows][kColumns / 8];
};

// A lane's share of a warp's copies from some rows in global memory.
template <int kRows, int kColumns, typename Element>
class RowCopier {
 public:
  template <typename RowStart>
  __device__ RowCopier(int rows, RowStart row_start) : rows_(rows) {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      starts_[i] = row_start(row(i));
      asm("" : "+l"(starts_[i]));  // Or the compiler works it out anew for every copy.
    }
  }

  // What lies past the last row or past k becomes zero.
  __device__ void request(StepRows<kRows, kColumns>& to, unsigned first_column, unsigned k) const {
    if (first_column >= k) return;
    const unsigned chunk = threadIdx.x % kChunks;
    const unsigned column = first_column + 8 * chunk;
    const int rows = column < k ? rows_ : 0;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      ptx::cp_async_ignore_src(to.address(row(i), chunk), starts_[i] + column, row(i) >= rows);
    }
  }

 private:
  static constexpr int kChunks = kColumns / 8;
  static constexpr int kCopies = kRows * kChunks / 32;

  __device__ static int row(int copy) {
    return 32 / kChunks * copy + threadIdx.x % 32 / kChunks;
  }

  const Element* starts_[kCopies];
  const int rows_;
};

// What a product does to its inputs on their way into the tensor cores: here, nothing.
struct PlainInputs {
  __device__ void treat(auto&, auto&, int, auto&) {}
  __device__ void prepare_step(unsigned) {}  // The one after the next, by its first column.
  __device__ void finish(auto&) {}
};

template <StreamShape kShape, typename Element = __nv_bfloat16>
class WeightStream {
 public:
  struct Stage {
    StepRows<kShape.weight_rows, kShape.step_columns> weights;
    StepRows<kShape.input_rows, kShape.step_columns> inputs;
  };
  union WarpMemory {
    Stage stages[kShape.stages];
    float sums[kShape.input_rows][kShape.weight_rows | 8];  // Padded against bank conflicts.
  };
  using Shared = WarpMemory[kShape.warps];

  // Requests the weights of the first stage.
  template <typename RowStart>
  __device__ WeightStream(Shared& shared, int k, int weight_rows, RowStart weight_row)
      : shared_(shared), own_(shared[threadIdx.x / 32]), k_(k), weights_(weight_rows, weight_row) {
    weights_.request(own_.stages[0].weights, column_of(0), k_);
  }

  // And those of the others. That is slower, unless the prologue waits for another kernel.
  __device__ void fill_stages() const requires(kShape.may_fill) {
#pragma unroll
    for (int step = 1; step < kShape.stages; ++step) {
      weights_.request(own_.stages[step].weights, column_of(step), k_);
    }
  }

  // Where a step of this warp starts.
  __device__ static unsigned column_of(unsigned step) {
    return (step * kShape.warps + threadIdx.x / 32) * kShape.step_columns;
  }

  // Ends with a barrier, after which any thread may ask for any sum.
  template <typename RowStart, typename Treatment = PlainInputs>
  __device__ void multiply(int input_rows, RowStart input_row, Treatment&& treatment = {},
                           bool is_filled = false) {
    const RowCopier<kShape.input_rows, kShape.step_columns, Element> inputs(input_rows, input_row);
    const auto request = [&](Stage& stage, int step) {
      if (step >= (kShape.may_fill && is_filled ? kShape.stages : 1)) {
        weights_.request(stage.weights, column_of(step), k_);
      }
      inputs.request(stage.inputs, column_of(step), k_);
      ptx::cp_async_commit_group();
    };
#pragma unroll
    for (int step = 0; step < kShape.stages; ++step) request(own_.stages[step], step);

    Sums sums = {};
#pragma unroll 1
    for (unsigned step = 0; column_of(step) < k_; ++step) {
      Stage& stage = own_.stages[step % kShape.stages];
      ptx::cp_async_wait_group<kShape.stages - 1>();
      __syncwarp();
      accumulate(stage, sums, treatment);
      treatment.prepare_step(column_of(step + 2));
      __syncwarp();
      request(stage, step + kShape.stages);
    }
    treatment.finish(sums[0]);
    publish(sums);
    __syncthreads();
  }

  // The sums of an input row with an even weight row and with the next.
  __device__ float2 sum_pair(int input, int weight) const {
    float2 total = {};
#pragma unroll
    for (const WarpMemory& warp : shared_) {
      const auto part = reinterpret_cast<const float2&>(warp.sums[input][weight]);
      total = {total.x + part.x, total.y + part.y};
    }
    return total;
  }

 private:
  // One MMA covers 16 input rows and 8 weight rows.
  static constexpr int kInputTiles = ak::ceil_div(kShape.input_rows, 16);
  static constexpr int kWeightTiles = kShape.weight_rows / 8;
  using Sums = float[kInputTiles][kWeightTiles][4];

  __device__ static void accumulate(const Stage& stage, Sums& sums, auto& treatment) {
    const unsigned lane = threadIdx.x % 32;
#pragma unroll
    for (int chunk = 0; chunk < kShape.step_columns / 8; chunk += 4) {
      uint32_t weights[kWeightTiles][4];
#pragma unroll
      for (int j = 0; j < kWeightTiles; ++j) {
        ptx::ldmatrix_x4(weights[j], stage.weights.address(8 * j + lane % 8, chunk + lane / 8));
      }
#pragma unroll
      for (int i = 0; i < kInputTiles; ++i) {
        // A shape of 8 input rows takes each twice.
        const unsigned row = (16 * i + lane % 16) % kShape.input_rows;
        uint32_t first[4], second[4];
        ptx::ldmatrix_x4(first, stage.inputs.address(row, chunk + lane / 16));
        ptx::ldmatrix_x4(second, stage.inputs.address(row, chunk + 2 + lane / 16));
        treatment.treat(first, second, chunk, sums[i]);
#pragma unroll
        for (int j = 0; j < kWeightTiles; ++j) {
          ptx::mma<Element>(sums[i][j], first, weights[j][0], weights[j][1]);
          ptx::mma<Element>(sums[i][j], second, weights[j][2], weights[j][3]);
        }
      }
    }
  }

  // The warp's stages are idle by now, and take its sums.
  __device__ void publish(const Sums& sums) {
    const unsigned lane = threadIdx.x % 32;
#pragma unroll
    for (int row = 0; row < kShape.input_rows; row += 8) {
#pragma unroll
      for (int j = 0; j < kWeightTiles; ++j) {
        const float* const pair = sums[row / 16][j] + row % 16 / 4;
        reinterpret_cast<float2&>(own_.sums[row + lane / 4][8 * j + lane % 4 * 2]) = {pair[0],
                                                                                      pair[1]};
      }
    }
  }

  Shared& shared_;
  WarpMemory& own_;
  const unsigned k_;
  const RowCopier<kShape.weight_rows, kShape.step_columns, Element> weights_;
};
