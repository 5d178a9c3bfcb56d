#pragma once

#include <string>

#include "autokernel/backend/device.hpp"
#include "autokernel/support/shared_library.hpp"

namespace autokernel {

/// Reads a card's state through NVML, and changes nothing. Without NVML it reports nothing.
class CardMonitor {
 public:
  explicit CardMonitor(const std::string& pci_bus_id);

  std::string driver_version() const;
  CardConditions conditions() const;

 private:
  /// Returns NVML's code, 0 being success.
  template <typename... Args>
  int call(const char* name, Args... args) const;

  SharedLibrary library_{"libnvidia-ml.so.1"};
  void* card_ = nullptr;
};

}  // namespace autokernel
