#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "autokernel/core/judge_layout.hpp"
#include "autokernel/core/machine.hpp"
#include "autokernel/kernel/plan.hpp"
#include "autokernel/support/stop.hpp"

// The little that the harness needs from a GPU, so that a CPU can stand in for one.
namespace autokernel {

/// Compiled device code, loaded.
class Module {
 public:
  virtual ~Module() = default;
};

struct KernelLaunch {
  const Module* module = nullptr;
  std::string name;
  ak::LaunchConfig config;
  std::string argument;  ///< The bytes of the first parameter.
  ak::TensorMaps maps{};
};

/// Memory between unmapped pages. It ends where the next unmapped page begins; the slack that a
/// page leaves lies before it.
class Buffer {
 public:
  virtual ~Buffer() = default;

  ak::Address address = 0;
  ak::Address read_only_address = 0;  ///< The same memory again; a write through it faults.
  long long slack_bytes = 0;
};

/// Launches that have been recorded to be run and timed as one.
class Sequence {
 public:
  virtual ~Sequence() = default;

  /// Runs them after all earlier work and waits. Returns the microseconds that they took, or
  /// nothing if the clock started before they were all queued. Throws Rejection if they fault.
  virtual std::optional<double> run() = 0;
};

struct CardConditions {
  std::string text;  ///< Clock, temperature and throttling; may be empty.
  bool is_throttled = false;
  unsigned processes = 0;  ///< That use the card, this one included; 0 if that is unknown.
};

class Device {
 public:
  virtual ~Device() = default;

  virtual DeviceId id() const = 0;
  virtual const Machine& machine() const = 0;
  virtual std::unique_ptr<Module> load(const std::string& binary) = 0;
  virtual std::unique_ptr<Buffer> allocate(const ak::Extent& extent) = 0;

  /// What `allocate` could have now.
  virtual long long free_bytes() = 0;

  /// These four are queued in order.
  virtual void write(ak::Address begin, const void* source, std::size_t bytes) = 0;
  virtual void copy(ak::Address to, ak::Address from, std::size_t bytes) = 0;
  virtual void set_bytes(ak::Address begin, unsigned char value, std::size_t bytes) = 0;
  virtual void launch(const KernelLaunch& launch) = 0;

  /// These two wait for the queue, and throw Rejection if anything in it faulted.
  virtual void finish() = 0;
  virtual void read(ak::Address begin, void* destination, std::size_t bytes) = 0;

  /// These two throw Rejection if the device refuses what a plan asks for.
  virtual ak::TensorMap encode(const ak::TensorMapConfig& config, ak::Address tensor) = 0;
  virtual std::unique_ptr<Sequence> record(const std::vector<KernelLaunch>& launches) = 0;

  /// How many blocks of a launch that has run fit on one multiprocessor; 0 if that is unknown.
  virtual int resident_blocks(const KernelLaunch& launch) = 0;

  /// Tells a profiler that watches this process whether to count the launches that follow.
  virtual void set_profiling(bool is_on) = 0;

  virtual CardConditions conditions() = 0;
};

/// A profiler restores all memory between its passes, and faults on any that is read-only.
enum class Inputs { read_only, writable };

/// Throws Error, naming the fix, if there is no driver or no such GPU.
std::unique_ptr<Device> open_gpu(int index, Inputs inputs = Inputs::read_only);

std::unique_ptr<Device> open_cpu();

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename T>
T read_value(Device& device, ak::Address address) {
  T value;
  device.read(address, &value, sizeof value);
  return value;
}

/// From a tensor's first byte to its last.
inline double span_bytes(const ak::Extent& extent) {
  return static_cast<double>(extent.pieces - 1) * static_cast<double>(extent.piece_stride_bytes) +
         static_cast<double>(extent.bytes);
}

constexpr long long round_up(long long value, long long step) {
  return (value + step - 1) / step * step;
}

}  // namespace autokernel
