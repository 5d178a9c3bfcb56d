// NVIDIA's headers that only a GPU can run.
#include <cuda_awbarrier.h>
#include <mma.h>
#include <autokernel/kernel.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>

// 1, for any lane, unless one of these functions is wrong.
__device__ float one(int lane, const void*) {
  using Reduce = cub::WarpReduce<float>;
  __shared__ Reduce::TempStorage storage[8];
  __shared__ int counts[8];
  const int warp = threadIdx.x / 32;
  if (lane == 0) counts[warp] = 0;
  __syncwarp();
  cuda::atomic_ref<int, cuda::thread_scope_block>(counts[warp]).fetch_add(lane);
  __syncwarp();
  return __shfl_sync(~0U, Reduce(storage[warp]).Sum(lane), 0) / counts[warp];
}
