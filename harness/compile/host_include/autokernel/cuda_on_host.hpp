#pragma once

// Portable CUDA C++ for the host compiler: keywords, vector types, barriers, shuffles and atomics.
// Blocks run one after another and threads switch only where they meet, so nothing here locks.

// CUDA has none of libstdc++'s special functions, which take most of a small kernel's compile time.
#define _GLIBCXX_BITS_SPECFUN_H

#include <math.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

#include <autokernel/host_runtime.hpp>

// All else is hidden, or the loader would give two copies of a library the same static variables.
#define AK_VISIBLE __attribute__((visibility("default")))

extern "C" {
AK_VISIBLE ak::HostRuntime* autokernel_host;
// Shared variables are the library's thread-local ones, so they lie together, around this one.
AK_VISIBLE thread_local char autokernel_static_shared;
}

// libcu++ would look for the insides of the toolkit's own types.
#define CCCL_DISABLE_FP16_SUPPORT
#define CCCL_DISABLE_BF16_SUPPORT

#define __global__ AK_VISIBLE
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __shared__ thread_local
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (autokernel_host->thread)
#define blockIdx (autokernel_host->block)
#define blockDim (autokernel_host->block_dim)
#define gridDim (autokernel_host->grid_dim)
constexpr int warpSize = 32;

#define AK_VECTOR_TYPES(name, T)                             \
  struct alignas(2 * sizeof(T)) name##2 {                    \
    T x, y;                                                  \
  };                                                         \
  struct alignas(4 * sizeof(T)) name##4 {                    \
    T x, y, z, w;                                            \
  };                                                         \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
AK_VECTOR_TYPES(float, float)
AK_VECTOR_TYPES(int, int)
AK_VECTOR_TYPES(uint, unsigned)
AK_VECTOR_TYPES(short, short)
AK_VECTOR_TYPES(ushort, unsigned short)
AK_VECTOR_TYPES(char, signed char)
AK_VECTOR_TYPES(uchar, unsigned char)

template <typename T, typename U>
constexpr auto min(T a, U b) {
  return a < b ? a : b;
}
template <typename T, typename U>
constexpr auto max(T a, U b) {
  return a > b ? a : b;
}
template <typename T>
T __ldg(const T* address) {
  return *address;
}
template <typename T>
T __ldcg(const T* address) {
  return *address;
}
template <typename T>
T __ldcs(const T* address) {
  return *address;
}
template <typename T>
void __stcg(T* address, T value) {
  *address = value;
}
template <typename T>
void __stcs(T* address, T value) {
  *address = value;
}

#define __expf expf
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define __sincosf sincosf
#define __powf powf
#define __fmaf_rn fmaf
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __trap __builtin_trap
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fdividef(float x, float y) { return x / y; }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float2int_rn(float x) { return static_cast<int>(lrintf(x)); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return result;
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int bit = 0; bit < 32; bit += 8) sum += (a >> bit & 0xFF) * (b >> bit & 0xFF);
  return sum;
}
inline int __dp4a(int a, int b, int sum) {
  for (int bit = 24; bit >= 0; bit -= 8) sum += (a << bit >> 24) * (b << bit >> 24);
  return sum;
}

// Nanoseconds stand in for cycles.
inline long long clock64() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000LL + time.tv_nsec;
}

inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __syncthreads() { autokernel_host->meet_block(0); }
inline int __syncthreads_count(int vote) { return autokernel_host->meet_block(vote); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
inline void __syncwarp(unsigned = ~0U) { autokernel_host->meet_warp(0); }

// A source outside the caller's group of `width` lanes gives the caller its own value.
template <typename T>
T ak_shuffle(T value, unsigned source, unsigned width) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  const unsigned long long* lanes = autokernel_host->meet_warp(bits);
  if ((source ^ autokernel_host->lane) < width) memcpy(&value, lanes + source, sizeof value);
  return value;
}
template <typename T>
T __shfl_sync(unsigned, T value, int lane, int width = 32) {
  return ak_shuffle(value, (autokernel_host->lane & -width) | (lane & (width - 1)), width);
}
template <typename T>
T __shfl_xor_sync(unsigned, T value, int lanes, int width = 32) {
  return ak_shuffle(value, autokernel_host->lane ^ lanes, width);
}
template <typename T>
T __shfl_down_sync(unsigned, T value, unsigned lanes, int width = 32) {
  return ak_shuffle(value, autokernel_host->lane + lanes, width);
}
template <typename T>
T __shfl_up_sync(unsigned, T value, unsigned lanes, int width = 32) {
  return ak_shuffle(value, autokernel_host->lane - lanes, width);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  const unsigned long long* lanes = autokernel_host->meet_warp(vote != 0);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= (lanes[lane] & 1) << lane;
  return votes & mask;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <typename T, typename U>
T atomicExch(T* address, U value) {
  const T old = *address;
  *address = value;
  return old;
}
template <typename T, typename U>
T atomicAdd(T* address, U value) {
  return atomicExch(address, *address + value);
}
template <typename T, typename U>
T atomicSub(T* address, U value) {
  return atomicExch(address, *address - value);
}
template <typename T, typename U>
T atomicMax(T* address, U value) {
  return atomicExch(address, max(*address, T(value)));
}
template <typename T, typename U>
T atomicMin(T* address, U value) {
  return atomicExch(address, min(*address, T(value)));
}
template <typename T, typename U, typename V>
T atomicCAS(T* address, U expected, V value) {
  return atomicExch(address, *address == T(expected) ? T(value) : *address);
}
inline unsigned atomicInc(unsigned* address, unsigned last) {
  return atomicExch(address, *address >= last ? 0 : *address + 1);
}
