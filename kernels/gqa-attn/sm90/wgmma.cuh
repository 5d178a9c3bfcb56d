#pragma once

// The warpgroup's MMA: 64 rows in registers times a matrix in shared memory.

#include "warp.cuh"

// Describes bf16 rows of 128 bytes with the 128-byte swizzle, as the tensor maps lay them out. A
// wider matrix is several such panels.
class SharedMatrix {
 public:
  __device__ SharedMatrix(const void* start, int panel_bytes)
      : low_(shared_address(start) % (1 << 18) / 16 | panel_bytes / 16 << 16) {}

  __device__ uint64_t descriptor(int offset_bytes) const {
    constexpr uint64_t kEightRowsBytes = 1024;
    constexpr uint64_t kSwizzle128 = 1;
    return kSwizzle128 << 62 | kEightRowsBytes / 16 << 32 | (low_ + offset_bytes / 16);
  }

 private:
  uint32_t low_;
};

#define WGMMA_4(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define WGMMA_16(i) WGMMA_4(i), WGMMA_4(i + 4), WGMMA_4(i + 8), WGMMA_4(i + 12)
#define WGMMA_INPUTS \
  "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}), "n"(int{kTransposed})
#define WGMMA_FIRST_32                                                     \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"

// Starts sum (+)= a b over 16 terms. Rows of b in memory are its columns, unless kTransposed.
template <bool kTransposed, int kCount>
__device__ void wgmma(float (&sum)[kCount], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  if constexpr (kCount == 32) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %37, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" WGMMA_FIRST_32
        "}, {%32, %33, %34, %35}, %36, p, 1, 1, %38; }"
        : WGMMA_16(0), WGMMA_16(16)
        : WGMMA_INPUTS);
  } else {
    static_assert(kCount == 64, "an MMA has 64 or 128 columns");
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %69, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" WGMMA_FIRST_32
        ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
        "}, {%64, %65, %66, %67}, %68, p, 1, 1, %70; }"
        : WGMMA_16(0), WGMMA_16(16), WGMMA_16(32), WGMMA_16(48)
        : WGMMA_INPUTS);
  }
}

#undef WGMMA_4
#undef WGMMA_16
#undef WGMMA_INPUTS
#undef WGMMA_FIRST_32

// Between ordinary uses of an MMA's registers and its start.
__device__ inline void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Groups end in order. `sum` is what the awaited one wrote.
template <int kGroupsLeft, int kCount>
__device__ void wgmma_wait(float (&sum)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kGroupsLeft) : "memory");
#pragma unroll
  for (float& value : sum) pin(value);
}
