#pragma once

// The warpgroup MMA, which only Hopper has. Each of the four warps holds 16 of the accumulator's 64
// rows, laid out as those of mma_m16n8k16, one run of 8 columns after the other.
// https://docs.nvidia.com/cuda/parallel-thread-execution/#asynchronous-warpgroup-level-matrix-instructions

#include <autokernel/ptx/sm90.cuh>

namespace ptx {

// A descriptor holds address / 16 in bits 0-13, the distance of panels / 16 in bits 16-29, that of
// groups of 8 rows / 16 in bits 32-45, and the swizzle in bits 62-63.
// https://docs.nvidia.com/cuda/parallel-thread-execution/#asynchronous-warpgroup-level-matrix-shared-memory-layout-matrix-descriptor

/// An operand in shared memory: panels of 128-byte rows, as TMA's 128-byte swizzle lays them out.
struct SharedMatrix {
  uint32_t low_bits;
};

/// `start` is a multiple of 1,024. Only a transposed B needs the distance of its panels.
__device__ inline SharedMatrix shared_matrix(const void* start, int panel_bytes = 16) {
  return {shared_address(start) % (1 << 18) / 16 | panel_bytes / 16 << 16};
}

/// For the part at `offset_bytes`. A step of 16 in k is 32 bytes, or 2,048 in a transposed B.
__device__ inline uint64_t descriptor(SharedMatrix matrix, int offset_bytes) {
  constexpr uint64_t kEightRowsBytes = 1024;
  constexpr uint64_t kSwizzle128 = 1;
  return kSwizzle128 << 62 | kEightRowsBytes / 16 << 32 | (matrix.low_bits + offset_bytes / 16);
}

// The instruction lists every register of the accumulator, so each width needs its own text.
namespace detail {

// clang-format off
#define PTX_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define PTX_SIXTEEN(i) PTX_FOUR(i), PTX_FOUR(i + 4), PTX_FOUR(i + 8), PTX_FOUR(i + 12)
#define PTX_D8 PTX_FOUR(0)
#define PTX_D16 PTX_D8, PTX_FOUR(4)
#define PTX_D32 PTX_SIXTEEN(0)
#define PTX_D64 PTX_D32, PTX_SIXTEEN(16)
#define PTX_D96 PTX_D64, PTX_SIXTEEN(32)
#define PTX_D128 PTX_D96, PTX_SIXTEEN(48)
#define PTX_D160 PTX_D128, PTX_SIXTEEN(64)
#define PTX_D192 PTX_D160, PTX_SIXTEEN(80)
#define PTX_D224 PTX_D192, PTX_SIXTEEN(96)
#define PTX_D256 PTX_D224, PTX_SIXTEEN(112)
#define PTX_N8 "%0,%1,%2,%3"
#define PTX_N16 PTX_N8 ",%4,%5,%6,%7"
#define PTX_N32 PTX_N16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define PTX_N64 PTX_N32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define PTX_N96 PTX_N64 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define PTX_N128 PTX_N96 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define PTX_N160 PTX_N128 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define PTX_N192 PTX_N160 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define PTX_N224 PTX_N192 ",%96,%97,%98,%99,%100,%101,%102,%103" \
                          ",%104,%105,%106,%107,%108,%109,%110,%111"
#define PTX_N256 PTX_N224 ",%112,%113,%114,%115,%116,%117,%118,%119" \
                          ",%120,%121,%122,%123,%124,%125,%126,%127"

// After the width come the numbers of the seven operands that follow the accumulator's.
#define PTX_FROM_REGISTERS(types, n, i0, i1, i2, i3, i4, i5, i6)                                   \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #i5 ", 0;\n"                                     \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32" types " {" PTX_N##n "}, "          \
               "{%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", p, 1, 1, %" #i6 "; }"          \
               : PTX_D##n                                                                          \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulate}),         \
                 "n"(int{kTransB}))
#define PTX_WGMMA(n, i0, i1, i2, i3, i4, i5, i6)                                                   \
  template <bool kTransB>                                                                          \
  __device__ void wgmma(float (&d)[n / 2], uint64_t a, uint64_t b, bool accumulate) {              \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #i2 ", 0;\n"                                   \
                 "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" PTX_N##n "}, "       \
                 "%" #i0 ", %" #i1 ", p, 1, 1, 0, %" #i3 "; }"                                     \
                 : PTX_D##n                                                                        \
                 : "l"(a), "l"(b), "r"(int{accumulate}), "n"(int{kTransB}));                       \
  }                                                                                                \
  template <bool kTransB, bool kFp16>                                                              \
  __device__ void wgmma(float (&d)[n / 2], const uint32_t (&a)[4], uint64_t b, bool accumulate) {  \
    if constexpr (kFp16) PTX_FROM_REGISTERS(".f16.f16", n, i0, i1, i2, i3, i4, i5, i6);            \
    else PTX_FROM_REGISTERS(".bf16.bf16", n, i0, i1, i2, i3, i4, i5, i6);                          \
  }
// clang-format on

PTX_WGMMA(8, 4, 5, 6, 7, 8, 9, 10)
PTX_WGMMA(16, 8, 9, 10, 11, 12, 13, 14)
PTX_WGMMA(32, 16, 17, 18, 19, 20, 21, 22)
PTX_WGMMA(64, 32, 33, 34, 35, 36, 37, 38)
PTX_WGMMA(96, 48, 49, 50, 51, 52, 53, 54)
PTX_WGMMA(128, 64, 65, 66, 67, 68, 69, 70)
PTX_WGMMA(160, 80, 81, 82, 83, 84, 85, 86)
PTX_WGMMA(192, 96, 97, 98, 99, 100, 101, 102)
PTX_WGMMA(224, 112, 113, 114, 115, 116, 117, 118)
PTX_WGMMA(256, 128, 129, 130, 131, 132, 133, 134)

}  // namespace detail

/// Starts D (64xN) = A (64x16) times B, plus D if `accumulate`, in bf16 by descriptors. N is twice
/// kCount: 8, 16 or a multiple of 32 up to 256. Rows in memory run along k, unless kTransB.
template <bool kTransB = false, int kCount>
__device__ void wgmma_ss(float (&d)[kCount], uint64_t a, uint64_t b, bool accumulate) {
  detail::wgmma<kTransB>(d, a, b, accumulate);
}

/// The same with A in registers, as for mma_m16n8k16. Element may be __half.
template <bool kTransB = false, typename Element = __nv_bfloat16, int kCount>
__device__ void wgmma_rs(float (&d)[kCount], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  detail::wgmma<kTransB, !kIsBf16<Element>>(d, a, b, accumulate);
}

/// Between ordinary uses of a wgmma's registers and its start.
__device__ inline void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

/// Makes a group of the wgmmas started since the last group.
__device__ inline void wgmma_commit_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all but the last kPending groups. Then pin what they wrote, before it is read.
template <int kPending>
__device__ void wgmma_wait_group() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Pins a whole accumulator.
template <int kCount>
__device__ void pin(float (&d)[kCount]) {
#pragma unroll
  for (float& value : d) pin(value);
}

}  // namespace ptx
