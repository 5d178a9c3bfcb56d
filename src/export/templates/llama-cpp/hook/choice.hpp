#pragma once

// Which of llama.cpp's products the kernels take.

#include <optional>
#include <string>

#include "ggml.h"
#include "kernels.hpp"

namespace autokernel {

// y = (weights x + bias) * activation(gate x + gate_bias), where each of the last four may be null.
struct Product {
  const ggml_tensor* weights;
  const ggml_tensor* x;
  ggml_tensor* y;
  const ggml_tensor* bias = nullptr;
  const ggml_tensor* gate = nullptr;
  const ggml_tensor* gate_bias = nullptr;
  Activation activation = kNoGate;
};

struct Choice {
  const Kernel* kernel = nullptr;
  const void* call = nullptr;
  size_t scratch_bytes = 0;
  bool is_staged = false;
};

// Unset if llama.cpp should compute it. `device` is the current GPU, and `card` its name.
std::optional<Choice> choose(const Product& product, int device, const std::string& card);

// Queues the product with its result at `y`. After a failure, which is logged, nothing is chosen
// any more.
bool launch(const Choice& choice, const Product& product, void* y, void* scratch, void* counters,
            void* stream);

}  // namespace autokernel
