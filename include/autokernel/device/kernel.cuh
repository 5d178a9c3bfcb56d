#pragma once

// The kernel contract. A kernel's kernel.cu includes this file and defines:
//
//   __host__ __device__ void plan(const ak::Problem& problem, const ak::Gpu& gpu, ak::Plan& plan);
//   extern "C" __global__ void name(const __grid_constant__ ak::Call call);
//   extern "C" __global__ void name(const __grid_constant__ ak::Call call,
//                                   const __grid_constant__ ak::TensorMaps maps);

#include <cuda_bf16.h>

#include <autokernel/plan.hpp>
#include <autokernel/problem.cuh>
#include <autokernel/tensors.cuh>

// NVRTC has no standard headers.
#ifdef __CUDACC_RTC__
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;
#define INFINITY __builtin_bit_cast(float, 0x7F800000)
#else
#include <math.h>
#include <stdint.h>
#endif

namespace ak {

// Everything that a launch is given: the members of all three, side by side.
struct Call : Workspace, Tensors, Problem {};

template <typename T, typename U>
__host__ __device__ constexpr auto ceil_div(T count, U step) {
  return (count + step - 1) / step;
}

}  // namespace ak
