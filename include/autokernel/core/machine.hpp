#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

namespace autokernel {

/// The value of --device.
struct DeviceId {
  static constexpr int kCpu = -1;
  int index = 0;

  bool is_cpu() const { return index == kCpu; }
};

/// Reads "cpu" or a GPU's number. Throws Error.
DeviceId parse_device(const std::string& text);

/// The device and tools that a verdict was reached with.
struct Machine {
  bool is_cpu = false;
  std::string name;    ///< "NVIDIA H100 80GB HBM3", or "cpu".
  int capability = 0;  ///< 90 for compute capability 9.0. The rehearsal compiles for 80.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;
  int shared_bytes_per_multiprocessor = 0;
  std::int64_t l2_bytes = 0;
  std::int64_t memory_bytes = 0;
  double clock_hz = 0;                 ///< 0 on the CPU.
  double memory_bytes_per_second = 0;  ///< From the memory's clock and width; 0 on the CPU.
  std::string driver;                  ///< Its version; the host compiler's on the CPU.
  std::string nvrtc;                   ///< Its version.
  std::string harness_hash;

  bool operator==(const Machine&) const = default;
};

/// Throws Error unless the two may judge for one run. Their drivers may differ, since a candidate
/// and its parent always meet on one card.
void require_alike(const Machine& first, const Machine& other);

void to_json(nlohmann::json& json, const Machine& machine);
void from_json(const nlohmann::json& json, Machine& machine);

}  // namespace autokernel
