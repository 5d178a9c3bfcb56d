// Paged attention for Ampere and later.
#include <autokernel/kernel.cuh>

#include "launches.cuh"

__host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan) {
  launch_any_batch(problem, gpu, plan);
}
