#include "card_monitor.hpp"

#include <fmt/format.h>

#include <array>

// NVML comes with the driver but its header does not, so the few values needed are spelled here.
namespace autokernel {
namespace {

constexpr int kNvmlSmClock = 1;
constexpr int kNvmlGpuSensor = 0;
constexpr std::array<std::pair<unsigned long long, const char*>, 3> kThrottleReasons = {
    {{0x04, "power limit"}, {0x20 | 0x40, "heat"}, {0x08 | 0x80, "hardware slowdown"}}};

}  // namespace

template <typename... Args>
int CardMonitor::call(const char* name, Args... args) const {
  void* function = library_.find(name);
  return function != nullptr ? reinterpret_cast<int (*)(Args...)>(function)(args...) : -1;
}

CardMonitor::CardMonitor(const std::string& pci_bus_id) {
  if (call("nvmlInit_v2") == 0)
    call("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str(), &card_);
}

std::string CardMonitor::driver_version() const {
  std::array<char, 96> version{};
  call("nvmlSystemGetDriverVersion", version.data(), static_cast<unsigned>(version.size()));
  return version.data();
}

CardConditions CardMonitor::conditions() const {
  unsigned megahertz = 0;
  unsigned celsius = 0;
  unsigned long long reasons = 0;
  if (call("nvmlDeviceGetClockInfo", card_, kNvmlSmClock, &megahertz) != 0 ||
      call("nvmlDeviceGetTemperature", card_, kNvmlGpuSensor, &celsius) != 0) {
    return {};
  }
  call("nvmlDeviceGetCurrentClocksThrottleReasons", card_, &reasons);
  CardConditions conditions{fmt::format("{} MHz, {} C", megahertz, celsius)};
  for (const auto& [bits, reason] : kThrottleReasons) {
    if ((reasons & bits) == 0) continue;
    conditions.text += fmt::format(", throttled by {}", reason);
    conditions.is_throttled = true;
  }
  // Asked with no room for the list, NVML gives just the count.
  call("nvmlDeviceGetComputeRunningProcesses_v3", card_, &conditions.processes,
       static_cast<void*>(nullptr));
  return conditions;
}

}  // namespace autokernel
