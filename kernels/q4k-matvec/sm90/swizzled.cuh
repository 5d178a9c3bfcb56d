#pragma once

// As staged.cuh, for rows of exactly 16 blocks, which are whole lines of 128 bytes. A tensor map
// copies them line for line, and its swizzle does what padding would. ldmatrix then gives each MMA
// the 32 bytes of a pair of groups: the even group in the upper 8 rows of A, the odd in the lower.

#include "staged.cuh"

// A block of x as digits, with an even group in columns 0 to 3 of B and the next in columns 4 to 7.
// Quarters 0 and 1 get the even groups' sums, and quarters 2 and 3 the odd groups'.
class PairDigits {
 public:
  // A lane has this quad of the block's values, and the one four further on.
  __device__ static int first_quad() { return threadIdx.x / 4 * 8 + quarter(); }

  __device__ PairDigits(const LaneValues& values, DigitPlanes& exchange) {
    const Group group(values);
    const uint4 low = group.digits_of(values.first);
    const uint4 high = group.digits_of(values.second);
    exchange.planes[0][threadIdx.x] = {low.x, high.x};
    exchange.planes[1][threadIdx.x] = {low.y, high.y};
    exchange.planes[2][threadIdx.x] = {low.z, high.z};
    exchange.planes[3][threadIdx.x] = {low.w, high.w};
    __syncwarp();

    // An odd group's weights stay in the upper half of their bytes, which makes them 16 times more.
    const int column = threadIdx.x / 4;
    const float unit = group.unit(-(column % 2 * 4));
    const float place = quarter() % 2 == 0 ? 1 : 256 * 256;
#pragma unroll
    for (int pair = 0; pair < kMmas; ++pair) {
      operands[pair] =
          exchange.planes[column % kDigits][8 * pair + column / kDigits * 4 + quarter()];
      units[pair] = __shfl_sync(~0U, unit, 8 * pair + quarter() / 2 * 4) * place;
    }
    const int holder = quarter() % 2 * 16 + quarter() / 2 * 4;
    sums = {__shfl_sync(~0U, group.sum, holder), __shfl_sync(~0U, group.sum, holder + 8)};
  }

  uint2 operands[kMmas];
  float units[kMmas];  // What the lower of this lane's two columns is worth.
  float2 sums;         // Of x, in the two groups whose minimums this lane applies.
};

class Swizzled {
 public:
  static constexpr int kColumns = kDirectWarps * ak::kBlockWeights;

  // A box is 8 rows. In shared memory, their first lines come first, then their second, and so on.
  __host__ __device__ static ak::TensorMapConfig tensor_map(const ak::Problem& problem) {
    return {.tensor = ak::Tensor::weights,
            .element_bytes = 4,
            .rank = 3,
            .dims = {kLineBytes / 4, problem.rows, kRowLines},
            .stride_bytes = {kRowBytes, kLineBytes},
            .box = {kLineBytes / 4, kHalfTileRows, kRowLines},
            .swizzle_bytes = kLineBytes};
  }

  __host__ __device__ static ak::LaunchConfig config(const ak::Problem& problem,
                                                     const ak::Gpu& gpu) {
    return EvenShare::config(problem, gpu, sizeof(Shared));
  }

  __device__ static void multiply_rows(const ak::Call& call, const ak::TensorMap& map) {
    extern __shared__ __align__(1024) uint4 swizzled_memory[];
    auto& shared = *reinterpret_cast<Shared*>(swizzled_memory);
    ptx::griddepcontrol_launch_dependents();
    const int warp = __shfl_sync(~0U, threadIdx.y, 0);
    const int lane = threadIdx.x;
    const int index = blockIdx.x;
    const auto [first_row, rows] = EvenShare(call, index);

    if (warp == 0 && ptx::elect_sync()) {
      ptx::prefetch_tensormap(map);
#pragma unroll
      for (ptx::Mbarrier& barrier : shared.barriers) {
        ptx::mbarrier_init(barrier, 1);
        ptx::mbarrier_arrive_expect_tx(barrier, kPassBytes);
      }
      ptx::fence_mbarrier_init();
      if (index % 32 == 0) ptx::prefetch_l2_bulk(call.x, kColumns * sizeof(float));
    }
    if (warp == 1) prefetch(call.weights + first_row * kRowBytes, rows * kRowBytes);

    const int head_offset = chunk_offset(lane / 4, warp * kBlockChunks);
    const uint32_t base = ptx::shared_address(shared.passes);
    uint32_t quants[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      quants[half] = base + chunk_offset(lane % 8, warp * kBlockChunks + 1 + 4 * half + lane / 8);
      ptx::pin(quants[half]);
    }
    const float4* quads = reinterpret_cast<const float4*>(call.x + warp * ak::kBlockWeights) +
                          PairDigits::first_quad();
    __syncthreads();
    ptx::griddepcontrol_wait();

    const LaneValues values = {quads[0], quads[4]};
    if (warp == 0 && ptx::elect_sync()) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (pass > 0 && pass * kHalfTileRows >= rows) break;
        ptx::tma_load_evict_first(shared.passes[pass], map,
                                  int3{0, first_row + pass * kHalfTileRows, 0},
                                  shared.barriers[pass]);
      }
    }
    __syncwarp();

    const PairDigits x(values, shared.exchanges[warp]);
    float sums[kPasses] = {};
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass > 0 && pass * kHalfTileRows >= rows) break;
      ptx::mbarrier_wait(shared.barriers[pass], 0);
      uint32_t words[2][4];
      ptx::ldmatrix_x4(words[0], quants[0] + pass * kPassBytes);
      ptx::ldmatrix_x4(words[1], quants[1] + pass * kPassBytes);
      const uint4 head = *reinterpret_cast<const uint4*>(shared.passes[pass] + head_offset);
      sums[pass] = multiply_pairs(head, words, x);
    }
    // Each lane of a quad ends up with the total of one pass.
    const float total = fold(fold(sums[0], sums[1], 1), fold(sums[2], sums[3], 1), 2);
    shared.partials[quarter() * kHalfTileRows + lane / 4][warp] = total;

    __syncthreads();
    if (warp == 0 && lane < rows) {
      call.y[first_row + lane] = sum_of<kDirectWarps>(shared.partials[lane]);
    }
  }

 private:
  static constexpr int kPasses = 4;
  static constexpr int kLineBytes = 128;
  static constexpr int kRowBytes = kDirectWarps * sizeof(ak::Block);
  static constexpr int kRowLines = kRowBytes / kLineBytes;
  static constexpr int kPassBytes = kHalfTileRows * kRowBytes;
  static constexpr int kPrefetchBytes = 64;  // For each lane.
  // Cycles between a warp's prefetches. A burst would hold up the running call's loads.
  static constexpr int kPaceCycles = 105;  // knob: 70 90 105 130

  struct Shared {
    unsigned char passes[kPasses][kPassBytes];
    DigitPlanes exchanges[kDirectWarps];
    alignas(16) float partials[kPasses * kHalfTileRows][kDirectWarps + 4];
    ptx::Mbarrier barriers[kPasses];
  };

  // Where a row's chunk of 16 bytes lies in a box.
  __device__ static int chunk_offset(unsigned row, unsigned chunk) {
    return (chunk / 8 * kHalfTileRows + row) * kLineBytes + (chunk % 8 ^ row) * 16;
  }

  // Lanes without `bit` get the sum of `a` over themselves and their partner, the others that of
  // `b`.
  __device__ static float fold(float a, float b, int bit) {
    const bool takes_a = (threadIdx.x & bit) == 0;
    return (takes_a ? a : b) + __shfl_xor_sync(~0U, takes_a ? b : a, bit);
  }

  // This lane's part of its quad's row.
  __device__ static float multiply_pairs(uint4 head, const uint32_t (&words)[2][4],
                                         const PairDigits& x) {
    const bool is_even = quarter() < 2;
    int totals[kMmas];
#pragma unroll
    for (int pair = 0; pair < kMmas; ++pair) {
      const uint32_t a = words[pair / 2][pair % 2 * 2], b = words[pair / 2][pair % 2 * 2 + 1];
      int4 sums = {};
      ptx::mma_m16n8k32_u8(sums, {a & kEvenGroup, a & kOddGroup, b & kEvenGroup, b & kOddGroup},
                           x.operands[pair]);
      totals[pair] = is_even ? sums.x + 256 * sums.y : sums.z + 256 * sums.w;
    }
    return apply_scales(head, totals, x, is_even ? 0x6420 : 0x7531);
  }

  // Leaves the copy engine to the running call.
  __device__ static void prefetch(const unsigned char* weights, int bytes) {
    const unsigned start = clock();
    unsigned due = 0;
#pragma unroll 1
    for (int at = 0; at < bytes; at += 32 * kPrefetchBytes, due += kPaceCycles) {
      while (static_cast<unsigned>(clock()) - start < due) {
      }
      const int offset = at + threadIdx.x * kPrefetchBytes;
      if (offset < bytes) ptx::prefetch_l2(weights + offset);
    }
  }
};
