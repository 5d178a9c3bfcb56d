#pragma once

// Asynchronous copies. One reads its source at once, and lands only when its thread waits for it.
// Until then the destination holds NaN, so that a missing wait or barrier shows.

#include <stdlib.h>

struct ak_copies {
  struct Copy {
    void* to;
    size_t bytes;
    size_t group;
    char data[16];
  };

  // The calling thread's. What it left unfinished in an earlier block is dropped.
  static ak_copies& own() {
    static ak_copies of_thread[1024];
    ak_copies& copies =
        of_thread[threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)];
    if (copies.block != autokernel_host->blocks_started) copies.count = 0;
    copies.block = autokernel_host->blocks_started;
    return copies;
  }

  ~ak_copies() { free(pending); }

  Copy* pending = nullptr;
  size_t count = 0;
  size_t capacity = 0;
  size_t groups = 0;
  unsigned long long block = 0;
};

[[gnu::noinline]] inline void __pipeline_memcpy_async(void* to, const void* from, size_t bytes,
                                                      size_t zeros = 0) {
  const uintptr_t addresses = uintptr_t(to) | (zeros < bytes ? uintptr_t(from) : 0);
  if (bytes > 16 || zeros > bytes || addresses % bytes != 0) __trap();
  ak_copies& copies = ak_copies::own();
  if (copies.count == copies.capacity) {
    copies.capacity = 2 * copies.capacity + 16;
    copies.pending = static_cast<ak_copies::Copy*>(
        realloc(copies.pending, copies.capacity * sizeof(ak_copies::Copy)));
  }
  ak_copies::Copy& copy = copies.pending[copies.count++] = {to, bytes, copies.groups};
  if (zeros < bytes) memcpy(copy.data, from, bytes - zeros);
  memset(to, 0xFF, bytes);
}

inline void __pipeline_commit() { ++ak_copies::own().groups; }

[[gnu::noinline]] inline void __pipeline_wait_prior(size_t open_groups) {
  ak_copies& copies = ak_copies::own();
  size_t kept = 0;
  for (size_t i = 0; i < copies.count; ++i) {
    const ak_copies::Copy& copy = copies.pending[i];
    if (copy.group + open_groups < copies.groups) {
      memcpy(copy.to, copy.data, copy.bytes);
    } else {
      copies.pending[kept++] = copy;
    }
  }
  copies.count = kept;
}
