#pragma once

#include <deque>
#include <memory>

#include "autokernel/backend/device.hpp"

namespace autokernel {

class GpuMapping;

/// Device::allocate for the GPU with this index, whose context must be current. It must outlive its
/// buffers. Mapping takes longer than a small check, so small mappings are used again.
class GpuMemory {
 public:
  GpuMemory(int index, Inputs inputs);
  ~GpuMemory();

  std::unique_ptr<Buffer> allocate(const ak::Extent& extent);

 private:
  class Loan;

  int index_;
  Inputs inputs_;
  long long page_bytes_ = 0;
  std::deque<std::unique_ptr<GpuMapping>> spare_;  ///< The latest used last.
};

/// Device::encode for the GPU.
ak::TensorMap encode_tensor_map(const ak::TensorMapConfig& config, ak::Address tensor);

}  // namespace autokernel
