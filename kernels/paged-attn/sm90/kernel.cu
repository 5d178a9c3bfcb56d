// Paged attention for Hopper. It adds two paths to the kernel for other cards: clusters for the
// decode of short sequences, and in long_sequences.cuh the warpgroup MMA for prefill.
#include <autokernel/kernel.cuh>

#include "cluster_decode.cuh"
#include "launches.cuh"

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  if (!cluster_decode::try_launch(problem, gpu, plan)) launch_any_batch(problem, gpu, plan);
}
