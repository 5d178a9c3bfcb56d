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

/// Sets how many arrivals each phase needs.
__device__ inline void mbarrier_init(Mbarrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(arrivals)
               : "memory");
}

/// Between mbarrier_init and the first use by a copy or by another block.
__device__ inline void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// One arrival.
__device__ inline void mbarrier_arrive(Mbarrier& barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

/// One arrival at an mbarrier of any block of the cluster, by its address from mapa.
__device__ inline void mbarrier_arrive_cluster(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// One arrival, and the phase also waits for copies of `bytes` more.
__device__ inline void mbarrier_arrive_expect_tx(Mbarrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(bytes)
               : "memory");
}

/// One arrival, once all of this thread's cp_async copies so far have landed.
__device__ inline void cp_async_mbarrier_arrive(Mbarrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

/// Waits for the end of a phase of this parity. A new mbarrier has just ended one of parity 1.
__device__ inline void mbarrier_wait(Mbarrier& barrier, int parity) {
  asm volatile(
      "{ .reg .pred ended;\n"
      "again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
      "@!ended bra again; }" ::"r"(shared_address(&barrier)),
      "r"(parity)
      : "memory");
}

/// Stores at the same place in the cluster's block `rank`, and counts 16 bytes on its mbarrier.
__device__ inline void st_async(int rank, void* to, float4 value, Mbarrier& barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
      "[%0], {%1, %2, %3, %4}, [%5];" ::"r"(mapa(to, rank)),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(mapa(&barrier, rank))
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

// A tensor copy, with the box's coordinates between `head` and `tail`. They follow four operands,
// of which those that the text does not name are constants.
#define PTX_IF_RANK(rank, text, ...)             \
  if constexpr (sizeof at == rank * sizeof(int)) \
  asm volatile("cp.async.bulk.tensor." #rank "d" text ::__VA_ARGS__ : "memory")
#define PTX_TENSOR_COPY(head, tail, ...)                                                     \
  static_assert(sizeof at <= sizeof(int4));                                                  \
  PTX_IF_RANK(1, head "{%4}" tail, __VA_ARGS__, "r"(at.x));                                  \
  PTX_IF_RANK(2, head "{%4, %5}" tail, __VA_ARGS__, "r"(at.x), "r"(at.y));                   \
  PTX_IF_RANK(3, head "{%4, %5, %6}" tail, __VA_ARGS__, "r"(at.x), "r"(at.y), "r"(at.z));    \
  PTX_IF_RANK(4, head "{%4, %5, %6, %7}" tail, __VA_ARGS__, "r"(at.x), "r"(at.y), "r"(at.z), \
              "r"(at.w))

/// Fetches a tensor map ahead of its first use.
__device__ inline void prefetch_tensormap(const ak::TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Starts to load a box, whose bytes count on the mbarrier. `at` is an int1 to int4, x innermost.
template <typename IntN>
__device__ void tma_load(void* to, const ak::TensorMap& map, IntN at, Mbarrier& barrier) {
  PTX_TENSOR_COPY(PTX_LOAD " [%0], [%1, ", "], [%2];", "r"(shared_address(to)), "l"(&map),
                  "r"(shared_address(&barrier)), "n"(0));
}

/// The same for bytes that are read once.
template <typename IntN>
__device__ void tma_load_evict_first(void* to, const ak::TensorMap& map, IntN at,
                                     Mbarrier& barrier) {
  PTX_TENSOR_COPY(PTX_LOAD ".L2::cache_hint [%0], [%1, ", "], [%2], %3;", "r"(shared_address(to)),
                  "l"(&map), "r"(shared_address(&barrier)), "l"(createpolicy_evict_first()));
}

/// As tma_load, to the same place and mbarrier in each of the cluster's first `blocks` blocks.
template <typename IntN>
__device__ void tma_load_multicast(void* to, const ak::TensorMap& map, IntN at, Mbarrier& barrier,
                                   int blocks) {
  if (blocks == 1) {
    tma_load(to, map, at, barrier);
  } else {
    PTX_TENSOR_COPY(PTX_LOAD ".multicast::cluster [%0], [%1, ", "], [%2], %3;",
                    "r"(shared_address(to)), "l"(&map), "r"(shared_address(&barrier)),
                    "h"(static_cast<uint16_t>((1 << blocks) - 1)));
  }
}

/// Starts to store a box. What lies outside the tensor is dropped.
template <typename IntN>
__device__ void tma_store(const ak::TensorMap& map, IntN at, const void* from) {
  PTX_TENSOR_COPY(".global.shared::cta.bulk_group [%0, ", "], [%1];", "l"(&map),
                  "r"(shared_address(from)), "n"(0), "n"(0));
}

/// Starts to load a multiple of 16 bytes, with no tensor map. They count on the mbarrier.
__device__ inline void cp_async_bulk(void* to, const void* from, int bytes, Mbarrier& barrier) {
  asm volatile("cp.async.bulk" PTX_LOAD " [%0], [%1], %2, [%3];" ::"r"(shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(&barrier))
               : "memory");
}

/// The same for bytes that are read once.
__device__ inline void cp_async_bulk_evict_first(void* to, const void* from, int bytes,
                                                 Mbarrier& barrier) {
  asm volatile("cp.async.bulk" PTX_LOAD
               ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
               "l"(from), "r"(bytes), "r"(shared_address(&barrier)), "l"(createpolicy_evict_first())
               : "memory");
}

#undef PTX_LOAD
#undef PTX_IF_RANK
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
