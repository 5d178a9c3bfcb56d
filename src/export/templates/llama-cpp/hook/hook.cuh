#pragma once

// The part of the hook that is compiled into each hooked file, and knows llama.cpp's CUDA back end.
// A call may be recorded into a graph, so it never waits, and its memory comes from llama.cpp's
// pool.

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "../../common.cuh"
#include "choice.hpp"

namespace autokernel {
namespace {

constexpr size_t kScratchAlignmentBytes = 256;
constexpr size_t kMostStreams = 32;

// Zero when they are loaded, and after each call. Calls on one stream share a block.
alignas(kScratchAlignmentBytes) __device__ char counters[kMostStreams][kCounterBytes];

class Card {
 public:
  static Card& current() {
    static std::mutex mutex;
    static auto& cards = *new std::map<int, Card>;
    int device = 0;
    CUDA_CHECK(cudaGetDevice(&device));
    const std::lock_guard<std::mutex> lock(mutex);
    return cards.try_emplace(device, device).first->second;
  }

  explicit Card(int device) : device_(device) {
    cudaDeviceProp properties;
    CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
    name_ = properties.name;
    CUDA_CHECK(cudaGetSymbolAddress(&counters_, counters));
  }

  int device() const { return device_; }
  const std::string& name() const { return name_; }

  // Null once all are given out, and then the kernel's library lends its own.
  void* counters_for(cudaStream_t stream) {
    const std::lock_guard<std::mutex> lock(mutex_);
    const size_t block = blocks_.try_emplace(stream, blocks_.size()).first->second;
    return block < kMostStreams ? static_cast<char*>(counters_) + block * kCounterBytes : nullptr;
  }

 private:
  int device_;
  std::string name_;
  void* counters_ = nullptr;
  std::mutex mutex_;
  std::map<cudaStream_t, size_t> blocks_;
};

static size_t aligned(size_t bytes) {
  return (bytes + kScratchAlignmentBytes - 1) / kScratchAlignmentBytes * kScratchAlignmentBytes;
}

static bool takes(ggml_backend_cuda_context& context, const ggml_tensor* experts,
                  const Product& product) {
  if (experts != nullptr) return false;
  Card& card = Card::current();
  const std::optional<Choice> choice = choose(product, card.device(), card.name());
  if (!choice) return false;

  const size_t staged_bytes = choice->is_staged ? ggml_nbytes(product.y) : 0;
  ggml_cuda_pool_alloc<char> memory(context.pool());
  char* scratch = nullptr;
  if (const size_t bytes = aligned(choice->scratch_bytes) + staged_bytes; bytes > 0) {
    scratch = memory.alloc(bytes + kScratchAlignmentBytes);
    scratch += -reinterpret_cast<std::uintptr_t>(scratch) % kScratchAlignmentBytes;
  }
  void* const y = choice->is_staged ? scratch + aligned(choice->scratch_bytes) : product.y->data;
  const cudaStream_t stream = context.stream();
  if (!launch(*choice, product, y, scratch, card.counters_for(stream), stream)) return false;
  if (choice->is_staged) {
    CUDA_CHECK(cudaMemcpyAsync(product.y->data, y, staged_bytes, cudaMemcpyDeviceToDevice, stream));
  }
  return true;
}

// Where llama.cpp fuses nothing, the hook calls the function above.
template <typename Fusion>
static bool takes(ggml_backend_cuda_context& context, const ggml_tensor* experts, Product product,
                  const Fusion* fusion) {
  if (fusion == nullptr) return takes(context, experts, product);
  // Whatever else this release can fuse must be unused.
  [[maybe_unused]] const Fusion unused{};
#include "other_fusions.inc"
  if (fusion->gate != nullptr) {
    if (fusion->glu_op != GGML_GLU_OP_SWIGLU && fusion->glu_op != GGML_GLU_OP_GEGLU) return false;
    product.activation = fusion->glu_op == GGML_GLU_OP_SWIGLU ? kSilu : kGelu;
  }
  product.bias = fusion->x_bias;
  product.gate = fusion->gate;
  product.gate_bias = fusion->gate_bias;
  return takes(context, experts, product);
}

}  // namespace
}  // namespace autokernel
