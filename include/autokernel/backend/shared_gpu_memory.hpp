#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "autokernel/backend/device.hpp"

namespace autokernel {

/// Memory on the open GPU that another process can map.
class SharedGpuMemory : public Buffer {
 public:
  /// Null if the card has no room for it, or its driver shares no memory.
  static std::unique_ptr<SharedGpuMemory> allocate(std::size_t bytes);

  SharedGpuMemory() = default;
  SharedGpuMemory(const SharedGpuMemory&) = delete;
  SharedGpuMemory& operator=(const SharedGpuMemory&) = delete;
  ~SharedGpuMemory() override;

  std::vector<unsigned char> handle;  ///< For cuIpcOpenMemHandle.
};

}  // namespace autokernel
