#pragma once

#include <stdexcept>

// All that the CPU device's scheduler needs of autokernel.
namespace autokernel {
using Error = std::runtime_error;
}  // namespace autokernel
