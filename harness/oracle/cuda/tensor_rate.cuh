#pragma once

// Keeps the tensor cores as busy as they can be: bf16 products summed in fp32, with no memory
// traffic. The operands are zeros, which draw so little power that the clock stays at its highest.

#include <autokernel/judge_layout.hpp>

#define AK_FOUR(array, at) \
  "+f"(array[at]), "+f"(array[(at) + 1]), "+f"(array[(at) + 2]), "+f"(array[(at) + 3])

// `value` is zero, which the compiler must not know.
extern "C" __global__ void __launch_bounds__(256) multiply_zeros(const ak::SpanRequest span) {
#if __CUDA_ARCH__ >= 800
  // A step is a 16 x 16 tile times a 16 x 64 tile in each warp.
  constexpr int kSteps = ak::kTensorOperationsPerWarp / (2 * 16 * 16 * 64);
  const auto zero = static_cast<unsigned>(span.value);
  float sums[32] = {};
#if __CUDA_ARCH__ == 900
  __shared__ __align__(128) unsigned long long tile[256];
  tile[threadIdx.x] = zero;
  __syncthreads();
  // The tile's address and the distances between its 8 x 8 blocks, in units of 16 bytes.
  const unsigned long long descriptor =
      __cvta_generic_to_shared(tile) / 16 | 8ULL << 16 | 16ULL << 32;
#pragma unroll 1
  for (int step = 0; step < kSteps; step += 16) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
          "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,"
          "%23,%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%32,%32,%32}, %33, 1, 1, 1, 0;"
          : AK_FOUR(sums, 0), AK_FOUR(sums, 4), AK_FOUR(sums, 8), AK_FOUR(sums, 12),
            AK_FOUR(sums, 16), AK_FOUR(sums, 20), AK_FOUR(sums, 24), AK_FOUR(sums, 28)
          : "r"(zero), "l"(descriptor));
    }
    asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
  }
#else
  // Sums that start alike would be computed only once.
  for (int i = 0; i < 32; ++i) sums[i] = static_cast<float>(zero * i);
#pragma unroll 4
  for (int step = 0; step < kSteps; ++step) {
#pragma unroll
    for (int at = 0; at < 32; at += 4) {
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
          "{%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
          : AK_FOUR(sums, at)
          : "r"(zero));
    }
  }
#endif
  float total = 0;
  for (const float sum : sums) total += sum;
  if (total != 0) *reinterpret_cast<float*>(span.result) = total;
#endif
}

#undef AK_FOUR
