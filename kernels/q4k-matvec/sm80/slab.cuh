#pragma once

// A slab is the eight blocks of a row that one warp multiplies at once, four lanes to a block.

#include "vector.cuh"

constexpr int kSlabBlocks = 8;
constexpr int kSlabColumns = kSlabBlocks * ak::kBlockWeights;
constexpr int kBlockChunks = sizeof(ak::Block) / 16;
constexpr int kSlabChunks = kSlabBlocks * kBlockChunks;

// This lane's part of a block's product. `pair` says which two groups `even` and `odd` are.
__device__ inline float multiply_pair(const uint4* block, int pair, const VectorGroup& even,
                                      const VectorGroup& odd) {
  const uint4 head = block[0];
  const uint4 first = block[1 + 2 * pair];
  const uint4 second = block[2 + 2 * pair];
  const uint32_t bytes[] = {first.x,  first.y,  first.z,  first.w,
                            second.x, second.y, second.z, second.w};

  // As ak::Block::scale and minimum, for four bytes at once: two scales, then two minimums.
  const uint32_t selector = pair % 2 == 0 ? 0x5410 : 0x7632;
  const uint32_t own = __byte_perm(head.y, head.z, selector);
  const uint32_t low_bits = __byte_perm(head.w, head.w >> 4, selector) & 0x0F0F0F0F;
  const uint32_t figures = pair < 2 ? own & 0x3F3F3F3F : low_bits | (own >> 2 & 0x30303030);
  // A byte in the fraction of 2^23 is quicker than a conversion.
  const auto figure = [figures](int i) {
    return __uint_as_float(__byte_perm(figures, 0x4B000000, 0x7440 + i)) - 0x1p23f;
  };

  const float scaled = figure(0) * even.dot<0>(bytes) + figure(1) * odd.dot<4>(bytes);
  const float offsets = figure(2) * even.sum() + figure(3) * odd.sum();
  return ak::from_fp16(head.x) * scaled - ak::from_fp16(head.x >> 16) * offsets;
}

// Brings one slab of each of a warp's rows into its own ring, so that no warp waits for another.
template <int kDepth>
class SlabStream {
 public:
  __device__ SlabStream(uint4* ring, const uint4* first, int row_chunks, int blocks, int row,
                        int row_step, int rows)
      : ring_(ring),
        from_(first + (row * row_chunks + lane())),
        stride_chunks_(row_step * row_chunks),
        row_(row),
        row_step_(row_step),
        rows_(rows),
        lane_chunks_(blocks * kBlockChunks - lane()) {
#pragma unroll
    for (int slot = 0; slot < kDepth; ++slot) fill(ring + slot * kSlabChunks);
  }

  // Calls `use` on the next slab, then fetches another into its place.
  template <typename Use>
  __device__ float take(Use use) {
    uint4* slab = ring_ + offset_;
    offset_ = offset_ == (kDepth - 1) * kSlabChunks ? 0 : offset_ + kSlabChunks;
    ptx::cp_async_wait_group<kDepth - 1>();
    __syncwarp();
    const float result = use(slab);
    __syncwarp();
    fill(slab);
    return result;
  }

 private:
  __device__ static int lane() {
    return threadIdx.x;
  }

  __device__ void fill(uint4* slab) {
    const int chunks = row_ < rows_ ? lane_chunks_ : 0;
    row_ += row_step_;
#pragma unroll
    for (int chunk = 0; chunk < kSlabChunks; chunk += 32) {
      ptx::cp_async_if(slab + lane() + chunk, from_ + chunk, chunk < chunks);
    }
    ptx::cp_async_commit_group();
    from_ += stride_chunks_;
  }

  uint4* ring_;
  const uint4* from_;
  int stride_chunks_;
  int row_;  // The next to fetch.
  int row_step_;
  int rows_;
  int lane_chunks_;  // From this lane's first chunk to the end of the slab.
  int offset_ = 0;
};
