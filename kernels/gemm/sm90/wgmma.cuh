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

// The instruction lists every register of the sums, so each width needs its own text.
#define FOUR(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define SUMS_32 SIXTEEN(0)
#define SUMS_64 SUMS_32, SIXTEEN(16)
#define SUMS_96 SUMS_64, SIXTEEN(32)
#define SUMS_128 SUMS_96, SIXTEEN(48)
#define SUMS_160 SUMS_128, SIXTEEN(64)
#define SUMS_192 SUMS_160, SIXTEEN(80)
#define SUMS_224 SUMS_192, SIXTEEN(96)
#define SUMS_256 SUMS_224, SIXTEEN(112)
#define NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define NAMES_64 \
  NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_96 \
  NAMES_64 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define NAMES_128 \
  NAMES_96 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_160 \
  NAMES_128 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define NAMES_192 \
  NAMES_160 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_224                                                                            \
  NAMES_192                                                                                  \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, " \
  "%111"
#define NAMES_256                                                                          \
  NAMES_224                                                                                \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, " \
  "%126, %127"

#define DEFINE_WGMMA(columns, descriptors, flag)                                              \
  __device__ inline void wgmma(float(&sum)[columns / 2], uint64_t a, uint64_t b,              \
                               bool accumulate) {                                             \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag                                       \
                 ", 0;\n"                                                                     \
                 "wgmma.mma_async.sync.aligned.m64n" #columns                                 \
                 "k16.f32.bf16.bf16 {" NAMES_##columns "}, " descriptors ", p, 1, 1, 0, 0; }" \
                 : SUMS_##columns                                                             \
                 : "l"(a), "l"(b), "r"(int{accumulate}));                                     \
  }

// wgmma(sum, a, b, accumulate) starts sum (+)= a b^T over 16 terms, for 64 rows of a and twice as
// many rows of b as a thread has sums.
DEFINE_WGMMA(32, "%16, %17", "%18")
DEFINE_WGMMA(64, "%32, %33", "%34")
DEFINE_WGMMA(96, "%48, %49", "%50")
DEFINE_WGMMA(128, "%64, %65", "%66")
DEFINE_WGMMA(160, "%80, %81", "%82")
DEFINE_WGMMA(192, "%96, %97", "%98")
DEFINE_WGMMA(224, "%112, %113", "%114")
DEFINE_WGMMA(256, "%128, %129", "%130")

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
