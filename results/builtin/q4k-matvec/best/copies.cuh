#pragma once

// Asynchronous copies to shared memory. The CPU device makes them at once.

#include <autokernel/kernel.cuh>

// For data that is read once, so that it does not push x out of the L2 cache.
constexpr bool kEvictsFirst = true;  // knob: true false

// The condition is a predicate, since the compiler would put a branch around each copy.
template <bool kIsReadOnce>
__device__ void copy_async(uint4* to, const uint4* from, bool is_wanted = true) {
#ifdef __CUDA_ARCH__
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  if constexpr (kIsReadOnce && kEvictsFirst) {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0;\n"
        "@p cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %3; }" ::"r"(address),
        "l"(from), "r"(int{is_wanted}), "l"(policy)
        : "memory");
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %2, 0;\n"
        "@p cp.async.cg.shared.global [%0], [%1], 16; }" ::"r"(address),
        "l"(from), "r"(int{is_wanted})
        : "memory");
  }
#else
  if (is_wanted) *to = *from;
#endif
}

__device__ inline void commit_copies() {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int kGroupsLeft>
__device__ void wait_for_copies() {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsLeft) : "memory");
#endif
}
