// Warpgroup products of 64 x 128 x 128, with A in registers and B in shared memory.
#pragma once

#include "common.cuh"

namespace wgmma {

// B is two panels of 128 rows by 64 channels, with the 128-byte swizzle.
constexpr int kPanelBytes = 128 * 128;

// Keeps the compiler from moving uses of the sums across this point.
__device__ __forceinline__ void pin(float (&d)[64]) {
#pragma unroll
  for (int i = 0; i < 64; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

template <int kPending>
__device__ __forceinline__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

#define EIGHT_SUMS(i)                                                                   \
  "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]),           \
      "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])

template <int kTranspose>
__device__ __forceinline__ void m64n128k16(float (&d)[64], const uint32_t (&a)[4], uint64_t b,
                                           int accumulate) {
  asm volatile(
      "{\n"
      ".reg .pred keep;\n"
      "setp.ne.b32 keep, %69, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "{%64, %65, %66, %67}, %68, keep, 1, 1, %70;\n"
      "}\n"
      : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24), EIGHT_SUMS(32),
        EIGHT_SUMS(40), EIGHT_SUMS(48), EIGHT_SUMS(56)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(accumulate), "n"(kTranspose));
}

#undef EIGHT_SUMS

// Starts d += a * V if kValues, and d = a * K^T otherwise, as one group.
template <bool kValues>
__device__ __forceinline__ void start_product(float (&d)[64], const uint32_t (&a)[8][4],
                                              uint32_t tile) {
  constexpr uint64_t kHigh = (1ULL << 62) | (64ULL << 32);  // Swizzle; 1,024 bytes per 8 rows.
  constexpr uint32_t kLeading = kValues ? kPanelBytes / 16 : 1;
  const uint32_t low = ((tile & 0x3FFFF) >> 4) | (kLeading << 16);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const uint32_t offset = kValues ? i * 2048 : i / 4 * kPanelBytes + i % 4 * 32;
    m64n128k16<(kValues ? 1 : 0)>(d, a[i], kHigh | (low + offset / 16), kValues || i > 0);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

}  // namespace wgmma
