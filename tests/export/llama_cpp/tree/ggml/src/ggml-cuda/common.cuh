#pragma once

#include <cstdlib>
#include <cstring>
#include <vector>

#include "ggml-backend.h"
#include "ggml.h"

// The runtime has nothing here that allocates or waits, so a hook that did would not compile.
#define __device__
#define CUDA_CHECK(call) call
using cudaStream_t = void*;
enum { cudaMemcpyDeviceToDevice };
struct cudaDeviceProp {
  const char* name;
};

inline void cudaGetDevice(int* device) {
  *device = 0;
}
inline void cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  card->name = std::getenv("CARD");
}
inline void cudaGetSymbolAddress(void** address, void* symbol) {
  *address = symbol;
}
inline void cudaMemcpyAsync(void* to, const void* from, size_t bytes, int, cudaStream_t) {
  std::memcpy(to, from, bytes);
}

struct ggml_backend_cuda_context {
  cudaStream_t stream() { return this; }
  int pool() { return 0; }

  bool has_left_a_call = false;
};

template <typename T>
struct ggml_cuda_pool_alloc {
  explicit ggml_cuda_pool_alloc(int) {}
  T* alloc(size_t count) { return (memory = std::vector<T>(count)).data(); }

  std::vector<T> memory;
};

struct ggml_cuda_mm_fusion_args_host {
  const ggml_tensor* gate = nullptr;  // A comment; with a semicolon.
  const ggml_tensor* x_bias = nullptr;
  const ggml_tensor* gate_bias = nullptr;
  ggml_glu_op glu_op;
  const ggml_tensor* newer_operand = nullptr;
  float newer_limit{7};
};

void ggml_cuda_mul_mat_vec_q(ggml_backend_cuda_context&, const ggml_tensor*, const ggml_tensor*,
                             const ggml_tensor*, ggml_tensor*,
                             const ggml_cuda_mm_fusion_args_host*);
void ggml_cuda_mul_mat_q_few(ggml_backend_cuda_context&, const ggml_tensor*, const ggml_tensor*,
                             const ggml_tensor*, ggml_tensor*);
