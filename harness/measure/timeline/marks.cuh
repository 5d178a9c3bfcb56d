#pragma once

// Comes before the source of a marked kernel. It puts a launch's log in front of ak::Call, so that
// a record is one store to a known place, with no atomic to wait for and no shared memory.

#define Call UnmarkedCall
#include <autokernel/kernel.cuh>
#undef Call

#include <autokernel/mark_log.hpp>

namespace ak {

struct WithMarkLog {
  MarkLog ak_mark_log;
};

struct Call : WithMarkLog, UnmarkedCall {};

__device__ inline MarkRecord read_clocks() {
  MarkRecord now{};
#ifdef __CUDACC__
  asm volatile("mov.u32 %0, %%clock;" : "=r"(now.cycles) : : "memory");
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now.nanoseconds));
  asm volatile("mov.u32 %0, %%smid;" : "=r"(now.multiprocessor));
#else
  timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  now.cycles = now.nanoseconds = time.tv_sec * 1000000000ULL + time.tv_nsec;
#endif
  return now;
}

// The lanes of a warp all store to one place, so a mark works under any condition. Lanes that have
// parted overwrite each other, and the last one stands.
__device__ inline void record_point(const Call& call, int point) {
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  if (point == kStartPoint && thread % 32 != 0) return;
  const MarkRecord now = read_clocks();
  const MarkLog& log = call.ak_mark_log;
  unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (log.block_step > 1) {
    if (block % log.block_step != 0) return;
    block /= log.block_step;
  }
  const unsigned warps = (blockDim.x * blockDim.y * blockDim.z + 31) / 32;
  reinterpret_cast<MarkRecord*>(log.address)[(block * warps + thread / 32) * log.points + point] =
      now;
}

// The first variable of each entry point.
struct WarpLife {
  __device__ explicit WarpLife(const Call& call) : call(call) { record_point(call, kStartPoint); }
  __device__ ~WarpLife() { record_point(call, kEndPoint); }

  const Call& call;
};

}  // namespace ak

#define AK_NUMBERED_MARK(number, call, name) ak::record_point(call, ak::kFirstMarkPoint + number)
