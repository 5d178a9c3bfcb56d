#pragma once

// What the hook and the program that times it agree on. Like llama.cpp, this folder is C++17.

#include <string>
#include <tuple>

namespace autokernel {

enum Activation { kNoGate, kSilu, kGelu };

// All about a product that its speed depends on.
struct Form {
  auto matrix() const { return std::tie(type, rows, columns); }
  auto fields() const {
    return std::tuple(type, rows, columns, vectors, activation, biases, is_staged);
  }

  int type;  // ggml's id.
  long long rows;
  long long columns;
  long long vectors;
  int activation;
  int biases;      // 1 adds a bias or a residual, and 2 the gate's bias as well.
  bool is_staged;  // The result shares memory with an input, so it is written elsewhere and copied.
};

// Weights of this name have a Trial as their `extra`. That reaches the hook through ggml's public
// interface, however the CUDA back end is linked.
constexpr const char* kTrialName = "autokernel.trial";

struct Trial {
  Form form;
  bool is_hooked = false;
  std::string card = {};  // The hook fills it in when it takes a call.
};

}  // namespace autokernel
