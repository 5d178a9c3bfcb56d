#pragma once

#include <memory>
#include <span>

#include "autokernel/backend/shared_gpu_memory.hpp"
#include "autokernel/oracle/python_process.hpp"

namespace autokernel {

/// Where tensors pass between a device and Python: on the GPU, which is a hundred times faster, or
/// else on the host. See exchange_memory.py.
class ExchangeMemory {
 public:
  ExchangeMemory(Device& device, PythonProcess& python) : device_(device), python_(python) {}

  /// Growing loses what it holds.
  void reserve(long long bytes);

  /// These three are queued on the device, which must finish before Python's turn.
  void copy_to(ak::Address to, long long offset, long long bytes);
  void copy_from(ak::Address from, long long offset, long long bytes);
  void clear(long long bytes);

 private:
  Device& device_;
  PythonProcess& python_;
  long long bytes_ = 0;
  std::unique_ptr<SharedGpuMemory> on_gpu_;
  std::span<char> on_host_;
};

}  // namespace autokernel
