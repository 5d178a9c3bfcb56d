#pragma once

// A call needs counters that are zero and that no concurrent call uses, and it leaves them zero.
// Calls on one stream never overlap, so a stream keeps one block and no call has to clear it. A
// graph may be replayed on any stream, so each stream of a capture gets a block of its own, which
// goes back to the pool when the graph is destroyed.

#include <cuda_runtime_api.h>

#include <autokernel/plan.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "driver.cuh"

namespace ak::host {

// One per GPU, never destroyed, since graphs call back into it.
class CounterPool {
 public:
  // Two threads must not call this at once.
  unsigned* block_for(cudaStream_t stream) {
    cudaStreamCaptureStatus status{};
    unsigned long long id = 0;
    cudaGraph_t graph = nullptr;
    check(cudaStreamGetCaptureInfo(stream, &status, &id, &graph), "inspect the stream");
    if (status == cudaStreamCaptureStatusInvalidated) {
      check(cudaErrorStreamCaptureInvalidated, "record the call");
    }
    Owner owner{id, stream};
    if (status == cudaStreamCaptureStatusNone) {
      // A new stream can have the handle of a destroyed one that is still at work, but not its id.
      check(cudaStreamGetId(stream, &id), "identify the stream");
      owner = {id, nullptr};
    } else if (stream == cudaStreamPerThread) {
      thread_local const char this_thread = 0;
      owner.second = &this_thread;
    }
    if (unsigned* block = find(owner)) return block;
    unsigned* block = assign(owner);
    if (status == cudaStreamCaptureStatusActive) release_with(graph, owner);
    return block;
  }

  // For a call that was launched in part, and so may leave its block dirty.
  void abandon(const unsigned* block) {
    const std::lock_guard lock(mutex_);
    std::erase_if(owned_, [block](const auto& entry) { return entry.second == block; });
  }

 private:
  // A stream's id, or a capture's id and one of its streams.
  using Owner = std::pair<unsigned long long, const void*>;

  struct Lease {
    CounterPool* pool;
    Owner owner;
  };

  unsigned* find(const Owner& owner) {
    const std::lock_guard lock(mutex_);
    const auto found = owned_.find(owner);
    return found == owned_.end() ? nullptr : found->second;
  }

  unsigned* assign(const Owner& owner) {
    constexpr int kSlabBlocks = 128;  // 2 MiB, the least that the driver maps.
    std::unique_lock lock(mutex_);
    if (free_.empty()) {
      lock.unlock();
      unsigned* slab = allocate_zeros(kSlabBlocks * kCounters * sizeof(unsigned));
      lock.lock();
      for (int i = 0; i < kSlabBlocks; ++i) free_.push_back(slab + i * kCounters);
    }
    unsigned* block = owned_[owner] = free_.back();
    free_.pop_back();
    return block;
  }

  // On a stream of its own, so that nothing is added to the caller's stream or graph.
  static unsigned* allocate_zeros(size_t bytes) {
    const RelaxedCapture relaxed;
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    const std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)> stream_owner(
        stream, cudaStreamDestroy);
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), "allocate the counters");
    check(cudaMemsetAsync(memory, 0, bytes, stream), "clear the counters");
    check(cudaStreamSynchronize(stream), "clear the counters");
    return static_cast<unsigned*>(memory);
  }

  // CUDA ends the lease once the graph, its copies and their launches are all gone.
  void release_with(cudaGraph_t graph, const Owner& owner) {
    cudaUserObject_t object = nullptr;
    check(cudaUserObjectCreate(&object, new Lease{this, owner}, end_lease, 1,
                               cudaUserObjectNoDestructorSync),
          "tie the counters to the graph");
    check(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove),
          "tie the counters to the graph");
  }

  static void end_lease(void* pointer) {
    const std::unique_ptr<Lease> lease(static_cast<Lease*>(pointer));
    CounterPool& pool = *lease->pool;
    const std::lock_guard lock(pool.mutex_);
    if (const auto entry = pool.owned_.extract(lease->owner)) pool.free_.push_back(entry.mapped());
  }

  std::mutex mutex_;  // Never held across a CUDA call, since CUDA's own thread takes it too.
  std::map<Owner, unsigned*> owned_;
  std::vector<unsigned*> free_;
};

}  // namespace ak::host
