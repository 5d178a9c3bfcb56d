#pragma once

// The exported libraries, one for each type, behind one interface.

#include <cstddef>

#include "form.hpp"

namespace autokernel {

struct Addresses {
  const void* weights;
  const void* gate;
  const void* x;
  const void* bias;
  const void* gate_bias;
  void* y;
};

struct Kernel {
  enum Readiness { kReady, kNotForThisSize, kNotForThisCard };

  int type;
  // For the current GPU. The call lives as long as the process, since a graph may.
  Readiness (*prepare)(const Form& form, const void*& call, size_t& scratch_bytes);
  bool (*run)(const void* call, const Addresses& at, void* scratch, void* counters, void* stream);
  const char* (*last_error)();
};

constexpr size_t kCounterBytes = 16384;

// Null if the export has none.
const Kernel* kernel_for(int type);

}  // namespace autokernel
