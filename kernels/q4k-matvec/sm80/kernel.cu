// Q4_K times a vector at the speed of memory. A block takes a run of rows. Each warp keeps 2,048
// columns of x in registers and streams those columns of its rows; warps that between them cover a
// row make a team.
#include <autokernel/kernel.cuh>

#include "slab.cuh"

constexpr int kMostWarps = 16;
static_assert(kMostWarps * kSlabColumns >= ak::kMaxColumns);

// Slabs in flight for each warp. The shallow ring is for when the deep one does not fit beside x.
constexpr int kDeepRing = 4;  // knob: 3 4 6 8
constexpr int kShallowRing = 2;
constexpr int kMostRowsPerWarp = 64;

enum Arg { kFirstColumn, kColumns, kBlockRows };

__host__ __device__ ak::LaunchConfig config_for(const ak::Problem& problem, const ak::Gpu& gpu,
                                                int first_column, int columns, int depth) {
  const int slabs = ak::ceil_div(columns, kSlabColumns);
  const int teams = kMostWarps / slabs;
  const int waves = ak::ceil_div(problem.rows, gpu.multiprocessors * teams * kMostRowsPerWarp);
  const int block_rows = teams * ak::ceil_div(problem.rows, gpu.multiprocessors * teams * waves);
  const int chunks = teams * slabs * depth * kSlabChunks + SharedVector::chunks(columns);
  return {.grid = ak::ceil_div(problem.rows, block_rows),
          .block = {32, slabs, teams},
          .shared_bytes = 16 * chunks + 4 * block_rows * slabs,
          .args = {first_column, columns, block_rows}};
}

// Where even the shallow ring leaves no room for all of x, later launches add the other columns.
__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  for (int first = 0, columns = 0; first < problem.columns; first += columns) {
    const auto config = [&](int depth) { return config_for(problem, gpu, first, columns, depth); };
    const auto fits = [&](int depth) {
      return config(depth).shared_bytes <= gpu.shared_bytes_per_block;
    };
    columns = problem.columns - first;
    while (!fits(kShallowRing)) columns = (columns - 1) / kSlabColumns * kSlabColumns;
    if (fits(kDeepRing)) {
      plan.launch<"matvec_deep">(config(kDeepRing));
    } else {
      plan.launch<"matvec_shallow">(config(kShallowRing));
    }
  }
}

template <int kDepth>
__device__ void multiply_rows(const ak::Call& call) {
  extern __shared__ __align__(128) uint4 memory[];
  const int columns = call.args[kColumns];
  const unsigned slabs = blockDim.y;
  const unsigned teams = blockDim.z;
  uint4* const vector_memory = memory + teams * slabs * kDepth * kSlabChunks;
  auto* const partials = reinterpret_cast<float*>(vector_memory + SharedVector::chunks(columns));
  SharedVector vector(vector_memory, columns);
  vector.start_copy(call.x + call.args[kFirstColumn]);

  const int lane = threadIdx.x;
  // Through shuffles, which tell the compiler that all lanes agree.
  const int slab = __shfl_sync(~0U, threadIdx.y, 0);
  const int team = __shfl_sync(~0U, threadIdx.z, 0);
  const int warp = team * slabs + slab;
  const int first_row = blockIdx.x * call.args[kBlockRows];
  const int rows = min(call.args[kBlockRows], call.rows - first_row);
  const int row_blocks = call.columns / ak::kBlockWeights;
  const int first_block = slab * kSlabBlocks;
  const int blocks = min(kSlabBlocks, columns / ak::kBlockWeights - first_block);
  const int start =
      first_row * row_blocks + call.args[kFirstColumn] / ak::kBlockWeights + first_block;
  SlabStream<kDepth> stream(memory + warp * kDepth * kSlabChunks,
                            reinterpret_cast<const uint4*>(call.weights) + start * kBlockChunks,
                            row_blocks * kBlockChunks, blocks, team, teams, rows);

  ptx::cp_async_wait_group<kDepth>();
  vector.convert();
  __syncthreads();
  // Lanes past the end of the row repeat its last block, and their result is dropped.
  const int block = min(lane / 4, blocks - 1);
  const int pair = lane % 4;
  const VectorGroup even(vector.group(8 * (first_block + block) + 2 * pair));
  const VectorGroup odd(vector.group(8 * (first_block + block) + 2 * pair + 1));

#pragma unroll 1
  for (int row = team; row < rows; row += teams) {
    float sum = stream.take([&](const uint4* weights) {
      return multiply_pair(weights + block * kBlockChunks, pair, even, odd);
    });
    if (lane / 4 >= blocks) sum = 0;
#pragma unroll
    for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
    if (lane == 0) partials[row * slabs + slab] = sum;
  }

  __syncthreads();
  for (int row = flat_thread(); row < rows; row += flat_threads()) {
    float sum = call.args[kFirstColumn] == 0 ? 0 : call.y[first_row + row];
#pragma unroll 1
    for (unsigned i = 0; i < slabs; ++i) sum += partials[row * slabs + i];
    call.y[first_row + row] = sum;
  }
}

extern "C" __global__ void __launch_bounds__(kMostWarps * 32, 1)
    matvec_deep(const __grid_constant__ ak::Call call) {
  multiply_rows<kDeepRing>(call);
}

extern "C" __global__ void __launch_bounds__(kMostWarps * 32, 1)
    matvec_shallow(const __grid_constant__ ak::Call call) {
  multiply_rows<kShallowRing>(call);
}
