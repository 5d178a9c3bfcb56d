#pragma once

// Hopper's barriers, clusters and tensor copies, one wrapper per instruction.

#include "warp.cuh"

// A launch without clusters has clusters of one block.
__device__ inline int cluster_size() {
  return __clusterSizeInBlocks();
}

__device__ inline int cluster_rank() {
  return __clusterRelativeBlockRank();
}

__device__ inline unsigned cluster_count() {
  return __clusterGridDimInClusters().x;
}

__device__ inline unsigned cluster_index() {
  return __clusterIdx().x;
}

// Programmatic dependent launch: the next kernel's blocks may start, up to their own wait.
__device__ inline void allow_next_kernel() {
  asm volatile("griddepcontrol.launch_dependents;");
}

__device__ inline void wait_for_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

// The same place in the shared memory of another block of the cluster.
__device__ inline uint32_t address_in_block(const void* pointer, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

// A phase ends when its arrivals and its expected bytes are all in.
class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }

  // Between init() and the first use by a copy or by another block.
  __device__ static void publish() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // `address` comes from address_in_block().
  __device__ static void arrive_at(uint32_t address) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address) : "memory");
  }

  __device__ void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes)
                 : "memory");
  }

  // A new barrier counts as having ended a phase of parity 1.
  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  __device__ uint32_t address() const { return shared_address(this); }

 private:
  uint64_t state_;
};

// Stores into another block's shared memory, and counts 16 bytes on that block's barrier.
__device__ inline void send_to_block(int rank, void* to, float4 value, Barrier& barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, "
      "[%5];" ::"r"(address_in_block(to, rank)),
      "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w), "r"(address_in_block(&barrier, rank))
      : "memory");
}

template <int kThreads>
__device__ void named_barrier_sync(int id) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

template <int kThreads>
__device__ void named_barrier_arrive(int id) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "n"(kThreads) : "memory");
}

template <int kRegisters>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// True in one lane of the warp, always the same.
__device__ inline bool is_elected() {
  int elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

__device__ inline void store_matrices(uint32_t address, const uint32_t (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

__device__ inline uint4 load_shared(uint32_t address) {
  return *static_cast<const uint4*>(__cvta_shared_to_generic(address));
}

// Where a box starts in a tensor map.
struct Corner {
  int channel, head, token, batch;
};

__device__ inline void prefetch_map(const ak::TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Loads a box to the same place in each of the cluster's `blocks` blocks.
__device__ inline void load_box(void* to, const ak::TensorMap& map, Corner at, Barrier& barrier,
                                int blocks = 1) {
  if (blocks == 1) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
        "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
        "l"(&map), "r"(at.channel), "r"(at.head), "r"(at.token), "r"(at.batch),
        "r"(barrier.address())
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(to)),
        "l"(&map), "r"(at.channel), "r"(at.head), "r"(at.token), "r"(at.batch),
        "r"(barrier.address()), "h"(static_cast<uint16_t>((1 << blocks) - 1))
        : "memory");
  }
}

// Between a thread's ordinary accesses to shared memory and a tensor copy of the same bytes.
__device__ inline void fence_before_copy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void store_box(const ak::TensorMap& map, Corner at, const void* from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];\n"
      "cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(at.channel), "r"(at.head), "r"(at.token), "r"(at.batch), "r"(shared_address(from))
      : "memory");
}

// Until this thread's stores no longer need their shared memory.
__device__ inline void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}
