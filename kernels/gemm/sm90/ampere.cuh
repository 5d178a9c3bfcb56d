#pragma once

// What every card since Ampere has: shared memory, copies and products, one wrapper per
// instruction.

#include <autokernel/kernel.cuh>

template <typename Layout>
__device__ Layout& dynamic_shared() {
  extern __shared__ __align__(1024) uint8_t memory[];
  return *reinterpret_cast<Layout*>(memory);
}

// The warp's index, through a shuffle, which tells the compiler that all lanes agree.
__device__ inline int uniform_warp() {
  return __shfl_sync(~0U, threadIdx.x / 32, 0);
}

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm volatile("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Starts a copy of 16 bytes, or of as many zeros, which reads nothing.
__device__ inline void copy_async(uint32_t to, const void* from, bool zeros) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %2, 0;\n"
      "cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(to),
      "l"(from), "r"(int{zeros})
      : "memory");
}

__device__ inline void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Groups end in order.
template <int kGroupsLeft>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsLeft) : "memory");
}

// Four 8x8 matrices. Lane 8i + r gives the address of row r of matrix i.
__device__ inline uint4 load_matrices(uint32_t address) {
  uint4 to;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
               : "r"(address)
               : "memory");
  return to;
}

// sum += a b^T over 16 terms, for 16 rows of a and 8 rows of b.
__device__ inline void mma(float4& sum, uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}
