#pragma once

// The kernel contract. A kernel's kernel.cu includes this file and defines:
//
//   __host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan);
//   extern "C" __global__ void name(const __grid_constant__ ak::Call call);
//   extern "C" __global__ void name(const __grid_constant__ ak::Call call,
//                                   const __grid_constant__ ak::TensorMaps maps);

#include <cuda_bf16.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>

#include <autokernel/plan.hpp>
#include <autokernel/problem.cuh>
#include <autokernel/tensors.cuh>

// A point on the `profile` tool's timeline: AK_MARK(call, "loaded"). Any other build leaves it out.
#define AK_MARK(call, name) static_cast<void>(call)

namespace ak {

// Everything that a launch is given: the members of all four, side by side.
struct Call : Workspace, Tensors, Scalars, Problem {};

template <typename T, typename U>
__host__ __device__ constexpr auto ceil_div(T count, U step) {
  return (count + step - 1) / step;
}

}  // namespace ak
