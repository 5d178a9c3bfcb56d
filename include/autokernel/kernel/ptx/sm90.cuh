#pragma once

// PTX for Hopper and later: clusters, mbarriers and the tensor memory accelerator (TMA).

#include <autokernel/ptx/sm80.cuh>

namespace ptx {

/// True in one lane of the warp, always the same.
__device__ inline bool elect_sync() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

/// Gives up the warpgroup's registers beyond kRegisters a thread.
template <int kRegisters>
__device__ void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// Waits until the warpgroup can have kRegisters a thread, and takes them.
template <int kRegisters>
__device__ void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// Stores four 8x8 matrices of 16-bit values, with addresses as for ldmatrix_x4.
__device__ inline void stmatrix_x4(uint32_t address, const uint32_t (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

// Clusters

/// The address of the same place in the shared memory of the cluster's block `rank`.
__device__ inline uint32_t mapa(const void* pointer, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

/// The first half of a barrier for all threads of the cluster. It orders no memory access.
__device__ inline void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

/// The second half.
__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

// mbarriers
// https://docs.nvidia.com/cuda/parallel-thread-execution/#parallel-synchronization-and-communication-instructions-mbarrier

/// 8 bytes of shared memory. A phase ends when its arrivals and its expected bytes are all in.
struct Mbarrier {
  uint64_t state;
};

/// So an `auto` below takes an Mbarrier or a pointer, or just as well its address.
__device__ inline uint32_t shared_address(uint32_t address) {
  return address;
}

/// That of an mbarrier.
__device__ inline uint32_t shared_address(const Mbarrier& barrier) {
  return shared_address(&barrier);
}

/// Sets how many arrivals each phase needs.
__device__ inline void mbarrier_init(auto&& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals)
               : "memory");
}

/// Between mbarrier_init and the first use by a copy or by another block.
__device__ inline void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// One arrival.
__device__ inline void mbarrier_arrive(auto&& barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

/// One arrival at an mbarrier of any block of the cluster, by its address from mapa.
__device__ inline void mbarrier_arrive_cluster(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// One arrival, and the phase also waits for copies of `bytes` more.
__device__ inline void mbarrier_arrive_expect_tx(auto&& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(bytes)
               : "memory");
}

/// Waits for the end of a phase of this parity. A new mbarrier has just ended one of parity 1.
__device__ inline void mbarrier_wait(auto&& barrier, int parity) {
  asm volatile(
      "{ .reg .pred ended;\n"
      "again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
      "@!ended bra again; }" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

/// Stores into a block of the cluster and counts 16 bytes on its mbarrier, by addresses from mapa.
__device__ inline void st_async(uint32_t to, float4 value, uint32_t barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
      "[%0], {%1, %2, %3, %4}, [%5];" ::"r"(to),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(barrier)
      : "memory");
}

// TMA
// https://docs.nvidia.com/cuda/parallel-thread-execution/#data-movement-and-conversion-instructions-cp-async-bulk-tensor

// On capability 12 a copy to shared::cluster becomes a call into the driver.
#if __CUDA_ARCH__ / 100 == 12
#define PTX_LOAD ".shared::cta.global.mbarrier::complete_tx::bytes"
#else
#define PTX_LOAD ".shared::cluster.global.mbarrier::complete_tx::bytes"
#endif

// A tensor copy, with the box's coordinates between `head` and `tail`. They are operands 0 to 4, of
// which those past kRank are unused.
#define PTX_AT(i) "r"(i < kRank ? at[i % kRank] : 0)
#define PTX_TENSOR_COPY_OF_RANK(rank, coordinates, kind, head, tail, ...)                   \
  if constexpr (kRank == rank)                                                              \
  asm volatile("cp.async.bulk." kind "tensor." #rank "d" head coordinates tail ::PTX_AT(0), \
               PTX_AT(1), PTX_AT(2), PTX_AT(3), PTX_AT(4), __VA_ARGS__                      \
               : "memory")
#define PTX_TENSOR_COPY(...)                                   \
  static_assert(kRank <= 5);                                   \
  PTX_TENSOR_COPY_OF_RANK(1, "{%0}", __VA_ARGS__);             \
  PTX_TENSOR_COPY_OF_RANK(2, "{%0, %1}", __VA_ARGS__);         \
  PTX_TENSOR_COPY_OF_RANK(3, "{%0, %1, %2}", __VA_ARGS__);     \
  PTX_TENSOR_COPY_OF_RANK(4, "{%0, %1, %2, %3}", __VA_ARGS__); \
  PTX_TENSOR_COPY_OF_RANK(5, "{%0, %1, %2, %3, %4}", __VA_ARGS__)

/// Fetches a tensor map ahead of its first use.
__device__ inline void prefetch_tensormap(const ak::TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Starts to load the box at `at`, innermost coordinate first. Its bytes count on the mbarrier.
template <int kRank>
__device__ void tma_load(auto to, const ak::TensorMap& map, const int (&at)[kRank],
                         auto&& barrier) {
  PTX_TENSOR_COPY("", PTX_LOAD " [%5], [%6, ", "], [%7];", "r"(shared_address(to)), "l"(&map),
                  "r"(shared_address(barrier)));
}

/// The same for bytes that are read once.
template <int kRank>
__device__ void tma_load_evict_first(auto to, const ak::TensorMap& map, const int (&at)[kRank],
                                     auto&& barrier) {
  PTX_TENSOR_COPY("", PTX_LOAD ".L2::cache_hint [%5], [%6, ", "], [%7], %8;",
                  "r"(shared_address(to)), "l"(&map), "r"(shared_address(barrier)),
                  "l"(createpolicy_evict_first()));
}

/// As tma_load, to the same place and mbarrier in each of the cluster's first `blocks` blocks.
template <int kRank>
__device__ void tma_load_multicast(auto to, const ak::TensorMap& map, const int (&at)[kRank],
                                   auto&& barrier, int blocks) {
  if (blocks == 1) {
    tma_load(to, map, at, barrier);
  } else {
    PTX_TENSOR_COPY("", PTX_LOAD ".multicast::cluster [%5], [%6, ", "], [%7], %8;",
                    "r"(shared_address(to)), "l"(&map), "r"(shared_address(barrier)),
                    "h"(static_cast<uint16_t>((1 << blocks) - 1)));
  }
}

/// Brings a box into the L2 cache.
template <int kRank>
__device__ void tma_prefetch(const ak::TensorMap& map, const int (&at)[kRank]) {
  PTX_TENSOR_COPY("prefetch.", ".L2.global [%5, ", "];", "l"(&map));
}

/// Starts to store a box. What lies outside the tensor is dropped.
template <int kRank>
__device__ void tma_store(const ak::TensorMap& map, const int (&at)[kRank], const void* from) {
  PTX_TENSOR_COPY("", ".global.shared::cta.bulk_group [%5, ", "], [%6];", "l"(&map),
                  "r"(shared_address(from)));
}

/// Starts to load a multiple of 16 bytes, with no tensor map. They count on the mbarrier.
__device__ inline void cp_async_bulk(auto to, const void* from, int bytes, auto&& barrier) {
  asm volatile("cp.async.bulk" PTX_LOAD " [%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(barrier))
               : "memory");
}

/// The same for bytes that are read once.
__device__ inline void cp_async_bulk_evict_first(auto to, const void* from, int bytes,
                                                 auto&& barrier) {
  asm volatile("cp.async.bulk" PTX_LOAD
               ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(barrier)), "l"(createpolicy_evict_first())
               : "memory");
}

#undef PTX_LOAD
#undef PTX_AT
#undef PTX_TENSOR_COPY_OF_RANK
#undef PTX_TENSOR_COPY

/// Makes a group of the TMA stores that this thread has started since its last group.
__device__ inline void cp_async_bulk_commit_group() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until all but the last kPending of those groups have read their shared memory.
template <int kPending>
__device__ void cp_async_bulk_wait_group_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

/// Between a thread's own reads or writes of shared memory and a TMA copy or wgmma of those bytes.
__device__ inline void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace ptx
