#include "kernels.hpp"

#include <cstdint>

// install.py writes it, to include each library's header and define AUTOKERNEL_LIBRARIES.
#include "libraries.hpp"

namespace autokernel {
namespace {

// Every library has the same C interface under its own names.
#define AUTOKERNEL_KERNEL(name, NAME, type)                                                       \
  {type,                                                                                          \
   [](const Form& form, const void*& call, size_t& scratch_bytes) {                               \
     static_assert(NAME##_COUNTER_BYTES == kCounterBytes);                                        \
     const name##_size size = {form.rows, form.columns, form.vectors, form.activation,            \
                               form.biases};                                                      \
     name##_call* prepared = nullptr;                                                             \
     const name##_status status = name##_prepare(&size, &prepared);                               \
     if (status == NAME##_INVALID_ARGUMENT) return Kernel::kNotForThisSize;                       \
     if (status != NAME##_OK) return Kernel::kNotForThisCard;                                     \
     call = prepared;                                                                             \
     scratch_bytes = name##_call_scratch_bytes(prepared);                                         \
     return Kernel::kReady;                                                                       \
   },                                                                                             \
   [](const void* call, const Addresses& at, void* scratch, void* counters, void* stream) {       \
     const name##_tensors tensors = {at.weights, at.gate, at.x, at.bias, at.gate_bias, at.y};     \
     return name##_run(static_cast<const name##_call*>(call), &tensors, scratch, counters,        \
                       stream) == NAME##_OK;                                                      \
   },                                                                                             \
   name##_last_error},

const Kernel kKernels[] = {AUTOKERNEL_LIBRARIES(AUTOKERNEL_KERNEL)};

}  // namespace

const Kernel* kernel_for(int type) {
  for (const Kernel& kernel : kKernels) {
    if (kernel.type == type) return &kernel;
  }
  return nullptr;
}

}  // namespace autokernel
