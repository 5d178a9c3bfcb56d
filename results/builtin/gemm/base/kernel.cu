// A matrix product in portable CUDA C++, written to be read. A block takes a square tile of c and
// walks k through shared memory; each thread sums a small square of the tile.
#include <autokernel/kernel.cuh>

constexpr int kSide = 16;       // Threads along each side of a tile.
constexpr int kPerThread = 4;   // knob: 1 2 4 8
constexpr int kTileDepth = 16;  // knob: 8 16 32

constexpr int kThreads = kSide * kSide;
constexpr int kTile = kSide * kPerThread;

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu&, ak::Plan& plan) {
  const long long tiles = ak::ceil_div(problem.m, kTile) * ak::ceil_div(problem.n, kTile);
  plan.launch<"gemm">({.grid = tiles, .block = kThreads});
}

// The padding keeps a column's values in different banks.
using Tile = float[kTile][kTileDepth + 1];

// What lies outside the matrix becomes zero.
__device__ void load_tile(Tile& tile, const __nv_bfloat16* matrix, int rows, int k, int first_row,
                          int first_k) {
  for (int i = threadIdx.x; i < kTile * kTileDepth; i += kThreads) {
    const int row = first_row + i / kTileDepth;
    const int column = first_k + i % kTileDepth;
    const float value = row < rows && column < k ? __bfloat162float(matrix[row * k + column]) : 0;
    tile[i / kTileDepth][i % kTileDepth] = value;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads) gemm(const __grid_constant__ ak::Call call) {
  __shared__ Tile a_tile;
  __shared__ Tile b_tile;
  const int tiles_across = ak::ceil_div(call.n, kTile);
  const int first_row = blockIdx.x / tiles_across * kTile;
  const int first_column = blockIdx.x % tiles_across * kTile;
  const int down = threadIdx.x / kSide;
  const int across = threadIdx.x % kSide;

  float sums[kPerThread][kPerThread] = {};
  for (int first_k = 0; first_k < call.k; first_k += kTileDepth) {
    __syncthreads();
    load_tile(a_tile, call.a, call.m, call.k, first_row, first_k);
    load_tile(b_tile, call.b, call.n, call.k, first_column, first_k);
    __syncthreads();
    for (int p = 0; p < kTileDepth; ++p) {
      for (int i = 0; i < kPerThread; ++i) {
        for (int j = 0; j < kPerThread; ++j) {
          sums[i][j] += a_tile[i * kSide + down][p] * b_tile[j * kSide + across][p];
        }
      }
    }
  }

  for (int i = 0; i < kPerThread; ++i) {
    for (int j = 0; j < kPerThread; ++j) {
      const int row = first_row + i * kSide + down;
      const int column = first_column + j * kSide + across;
      if (row >= call.m || column >= call.n) continue;
      call.c[row * call.n + column] = __float2bfloat16(sums[i][j]);
    }
  }
}
