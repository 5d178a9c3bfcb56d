#pragma once

// PTX for every card since Ampere, one wrapper per instruction. A prompt lists what has a comment
// of three slashes. The manual: https://docs.nvidia.com/cuda/parallel-thread-execution/

#include <autokernel/kernel.cuh>

#ifndef __CUDA_ARCH__
#include <autokernel/ptx/cpu.cuh>
#else

namespace ptx {

/// The 32-bit address by which instructions name a place in shared memory.
__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Arithmetic

/// ex2.approx.ftz: 2^x. With kVolatile, it keeps its place among the other volatile asm.
template <bool kVolatile = false>
__device__ float ex2(float x) {
  if constexpr (kVolatile) {
    asm volatile("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  } else {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  }
  return x;
}

/// rcp.approx.ftz: 1 / x for a normal x, to the last bit but one.
__device__ inline float rcp(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Rounds two values to bf16 and packs them.
__device__ inline uint32_t cvt_bf16x2(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Rounds two values to fp16 and packs them.
__device__ inline uint32_t cvt_f16x2(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// The value of an fp16.
__device__ inline float cvt_f32_f16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// The values of two packed fp16, the low one first.
__device__ inline float2 cvt_f32_f16x2(uint32_t bits) {
  float2 pair;
  asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(pair.x), "=f"(pair.y)
      : "r"(bits));
  return pair;
}

// Tensor cores
//
// In a fragment of 16-bit values, and in every accumulator, lane 4g + t holds columns 2t and 2t + 1
// of rows g and g + 8 of each run of 8 columns. Of bytes it holds four columns, from 4t.
// https://docs.nvidia.com/cuda/parallel-thread-execution/#warp-level-matrix-fragment-mma-16816-float
// https://docs.nvidia.com/cuda/parallel-thread-execution/#warp-level-matrix-fragment-mma-16832

/// Loads four 8x8 matrices of 16-bit values. Lane 8m + r gives the address of row r of matrix m.
__device__ inline void ldmatrix_x4(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// As ldmatrix_x4, and transposes each matrix.
__device__ inline void ldmatrix_x4_trans(uint32_t (&to)[4], uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address)
               : "memory");
}

/// Transposes an 8x8 matrix of 16-bit values that the warp holds as a fragment.
__device__ inline uint32_t movmatrix_trans(uint32_t fragment) {
  uint32_t transposed;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(fragment));
  return transposed;
}

/// d[0..3] += A (16x16) times B (16x8), both bf16.
__device__ inline void mma_m16n8k16(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// The same with both in fp16.
__device__ inline void mma_m16n8k16_f16(float* d, const uint32_t (&a)[4], uint32_t b0,
                                        uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// d += A (16x16) times B (16x8), both signed bytes.
__device__ inline void mma_m16n8k16_s8(int4& d, uint2 a, uint32_t b) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w)
      : "r"(a.x), "r"(a.y), "r"(b));
}

/// d += A (16x32) times B (32x8), both signed bytes.
__device__ inline void mma_m16n8k32_s8(int4& d, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

/// As mma_m16n8k32_s8, with unsigned bytes in A.
__device__ inline void mma_m16n8k32_u8(int4& d, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(d.x), "+r"(d.y), "+r"(d.z), "+r"(d.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Asynchronous copies. None takes a cache hint, which ptxas 13.0 can encode wrongly.

/// Starts a copy of 16 bytes to shared memory.
__device__ inline void cp_async(uint32_t to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

/// As cp_async if `is_present`. Otherwise it writes zeros and reads nothing.
__device__ inline void cp_async_zfill(uint32_t to, const void* from, bool is_present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
               "r"(is_present ? 16 : 0)
               : "memory");
}

/// The same choice by a predicate, which takes other instructions: zeros if `is_absent`.
__device__ inline void cp_async_ignore_src(uint32_t to, const void* from, bool is_absent) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0;\n"
      "cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(to),
      "l"(from), "r"(int{is_absent})
      : "memory");
}

/// As cp_async if `is_wanted`, by a predicate, where the compiler would put a branch around it.
template <typename T>
__device__ void cp_async_if(T* to, const T* from, bool is_wanted) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0;\n"
      "@p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(ptx::shared_address(to)),
      "l"(from), "r"(int{is_wanted})
      : "memory");
}

/// Makes a group of the copies that this thread has started since its last group.
__device__ inline void cp_async_commit_group() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits for all but the last kPending of this thread's groups.
template <int kPending>
__device__ void cp_async_wait_group() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Global memory

/// An L2 policy for bytes that are read once, so that they push no others out.
__device__ inline uint64_t createpolicy_evict_first() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

/// Loads read-only bytes under that policy. The L2 cache fetches their whole line of 128.
__device__ inline uint4 ld_global_nc_evict_first(const uint4* from) {
  uint4 value;
  asm volatile("ld.global.nc.L2::cache_hint.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from), "l"(createpolicy_evict_first())
               : "memory");
  return value;
}

/// Brings a line into the L2 cache. It reads no value, so it may come before the data is written.
__device__ inline void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// The same for whole 16-byte chunks, under 1 MiB, from one thread. Before Hopper it does nothing.
__device__ inline void prefetch_l2_bulk(const void* start, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

/// Adds 1, or wraps from `last` to 0, and returns the old count. Acquires and releases, card-wide.
__device__ inline unsigned atom_inc_acq_rel(unsigned* counter, unsigned last) {
  unsigned before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(last)
               : "memory");
  return before;
}

// Order

/// Waits until kThreads threads have reached named barrier `id`, 1 to 15.
template <int kThreads>
__device__ void bar_sync(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

/// Counts towards a named barrier without waiting.
template <int kThreads>
__device__ void bar_arrive(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

/// Lets the blocks of a dependent launch start. Before Hopper it does nothing.
__device__ inline void griddepcontrol_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// In a dependent launch, waits until the launch before it has ended and its writes can be seen.
__device__ inline void griddepcontrol_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// No instruction: keeps the compiler from moving work on a register across this point.
__device__ inline void pin(float& value) {
  asm volatile("" : "+f"(value)::"memory");
}

/// The same for 32 bits.
__device__ inline void pin(uint32_t& value) {
  asm volatile("" : "+r"(value)::"memory");
}

/// The same for 64 bits.
__device__ inline void pin(long long& value) {
  asm volatile("" : "+l"(value)::"memory");
}

/// Signals a profiler counter, for the side effect that ptxas moves no instruction across it.
__device__ inline void pmevent() {
  asm volatile("pmevent 0;" ::: "memory");
}

}  // namespace ptx

#endif

// What is the same on a card and on the CPU device.
namespace ptx {

/// threadIdx.x / 32, through a shuffle, which tells the compiler that all lanes agree.
__device__ inline int warp_index() {
  return __shfl_sync(~0U, threadIdx.x / 32, 0);
}

/// For lane 4g + t: 0 if this element of its accumulator is in row g, and 1 if in row g + 8.
__device__ constexpr int half_of(int element) {
  return element / 2 % 2;
}

/// Its column, less 2t.
__device__ constexpr int column_of(int element) {
  return element / 4 * 8 + element % 2;
}

/// The maximum over a quad: the four lanes that share an accumulator's row.
__device__ inline float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(~0U, value, 1));
  return fmaxf(value, __shfl_xor_sync(~0U, value, 2));
}

/// The sum over a quad.
__device__ inline float quad_sum(float value) {
  value += __shfl_xor_sync(~0U, value, 1);
  return value + __shfl_xor_sync(~0U, value, 2);
}

template <typename T>
constexpr bool kIsBf16 = false;
template <>
inline constexpr bool kIsBf16<__nv_bfloat16> = true;

/// cvt_bf16x2 or cvt_f16x2, as Element is __nv_bfloat16 or __half.
template <typename Element>
__device__ uint32_t pack(float low, float high) {
  return kIsBf16<Element> ? cvt_bf16x2(low, high) : cvt_f16x2(low, high);
}

/// The reverse: the values of two packed Element, the low one first.
template <typename Element>
__device__ float2 unpack(uint32_t bits) {
  return kIsBf16<Element> ? float2{__uint_as_float(bits << 16), __uint_as_float(bits & 0xFFFF0000)}
                          : cvt_f32_f16x2(bits);
}

/// mma_m16n8k16 or mma_m16n8k16_f16, as Element is __nv_bfloat16 or __half.
template <typename Element>
__device__ void mma(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  kIsBf16<Element> ? mma_m16n8k16(d, a, b0, b1) : mma_m16n8k16_f16(d, a, b0, b1);
}

}  // namespace ptx
