#pragma once

// A block, and its tiles of up to a warp. A warp's tiles must all make the same calls.
namespace cooperative_groups {

struct thread_block {
  static void sync() { __syncthreads(); }
  static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned size() { return num_threads(); }
  static unsigned thread_rank() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  }
  static ak::HostIndex group_index() { return blockIdx; }
  static ak::HostIndex thread_index() { return threadIdx; }
};

template <unsigned kSize>
struct thread_block_tile {
  static_assert(kSize <= warpSize);

  static void sync() { __syncwarp(); }
  static constexpr unsigned num_threads() { return kSize; }
  static constexpr unsigned size() { return kSize; }
  static unsigned thread_rank() { return thread_block::thread_rank() % kSize; }
  static unsigned meta_group_rank() { return thread_block::thread_rank() / kSize; }
  static unsigned meta_group_size() { return (thread_block::size() + kSize - 1) / kSize; }
  static auto shfl(auto value, int rank) { return __shfl_sync(~0U, value, rank, kSize); }
  static auto shfl_xor(auto value, int ranks) { return __shfl_xor_sync(~0U, value, ranks, kSize); }
  static auto shfl_down(auto value, int ranks) {
    return __shfl_down_sync(~0U, value, ranks, kSize);
  }
  static auto shfl_up(auto value, int ranks) { return __shfl_up_sync(~0U, value, ranks, kSize); }
};

inline thread_block this_thread_block() { return {}; }
template <unsigned kSize>
thread_block_tile<kSize> tiled_partition(thread_block) {
  return {};
}
void sync(const auto& group) { group.sync(); }

}  // namespace cooperative_groups
