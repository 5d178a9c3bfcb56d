#pragma once

// The warpgroup's matrix product, with both operands in shared memory.

#include "hopper.cuh"

// Describes bf16 rows of 128 bytes with the 128-byte swizzle, as the tensor maps lay them out.
__device__ inline uint64_t describe_rows(const void* first_row, int offset_bytes) {
  constexpr uint64_t kEightRowsBytes = 1024;
  constexpr uint64_t kSwizzle128 = 1;
  constexpr uint32_t kUnusedPanelDistance = 1;
  const uint32_t low = shared_address(first_row) % (1 << 18) / 16 | kUnusedPanelDistance << 16;
  return kSwizzle128 << 62 | kEightRowsBytes / 16 << 32 | (low + offset_bytes / 16);
}

#define WGMMA_4(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define WGMMA_16(i) WGMMA_4(i), WGMMA_4(i + 4), WGMMA_4(i + 8), WGMMA_4(i + 12)
#define WGMMA_64(i) WGMMA_16(i), WGMMA_16(i + 16), WGMMA_16(i + 32), WGMMA_16(i + 48)
#define WGMMA_FIRST_64                                                               \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "           \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_SECOND_64                                                            \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, "              \
  "%77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, "              \
  "%90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, "           \
  "%103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, " \
  "%116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

// Starts sum (+)= a b^T over 16 terms, for 64 rows of a and 2 * kCount rows of b.
template <int kCount>
__device__ void wgmma(float (&sum)[kCount], uint64_t a, uint64_t b, bool accumulate) {
  if constexpr (kCount == 64) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %66, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" WGMMA_FIRST_64
        "}, %64, %65, p, 1, 1, 0, 0; }"
        : WGMMA_64(0)
        : "l"(a), "l"(b), "r"(int{accumulate}));
  } else {
    static_assert(kCount == 128, "a product has 128 or 256 columns");
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %130, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 {" WGMMA_FIRST_64
        ", " WGMMA_SECOND_64 "}, %128, %129, p, 1, 1, 0, 0; }"
        : WGMMA_64(0), WGMMA_64(64)
        : "l"(a), "l"(b), "r"(int{accumulate}));
  }
}

#undef WGMMA_4
#undef WGMMA_16
#undef WGMMA_64
#undef WGMMA_FIRST_64
#undef WGMMA_SECOND_64

// Between ordinary uses of a product's registers and its start.
__device__ inline void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Groups end in order.
template <int kGroupsLeft>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kGroupsLeft) : "memory");
}

// Keeps the compiler from moving work on the sums across this point.
template <int kCount>
__device__ void pin(float (&sum)[kCount]) {
#pragma unroll
  for (float& value : sum) asm volatile("" : "+f"(value)::"memory");
}
