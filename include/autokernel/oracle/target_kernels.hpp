#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "autokernel/core/verdict.hpp"
#include "autokernel/oracle/oracle.hpp"
#include "autokernel/oracle/python_process.hpp"
#include "autokernel/spec/target.hpp"

namespace autokernel {

/// A new seed for each purpose, from which the others cannot be worked out.
std::uint64_t derive_seed(std::uint64_t seed, const std::string& purpose);

/// Has Python import PyTorch, which takes seconds and no GPU. Null for a target in CUDA.
std::unique_ptr<PythonProcess> start_reference(const Target& target);

/// A target's oracle and the harness's scans, on a device.
class TargetKernels {
 public:
  /// `reference` is from start_reference(), if that has been called ahead.
  TargetKernels(Device& device, const Target& target, const std::string& binary,
                std::unique_ptr<PythonProcess> reference = nullptr);

  Device& device() const { return device_; }
  const Target& target() const { return target_; }
  const Module* module() const { return module_.get(); }
  const Oracle& oracle() const { return *oracle_; }

  Case public_case(const NamedSize& size) const;
  Case hidden_case(int index, std::uint64_t seed) const;

  /// Queues one of the kernels of scans.cuh over the whole device, once per copy.
  template <typename Request>
  void spread(const char* kernel, const Request& request, int copies = 1) const {
    launch(kernel, bytes_of(request), wide_config(copies));
  }

  /// Queues what comes before a timed call: an L2 full of other data, and a pause.
  void cool_down(Seconds pause) const;

  /// Queues NaN into every multiprocessor's shared memory. The CPU device does that for each block.
  void poison_shared_memory() const;

  /// Measures the card's bandwidth and tensor rate, in a few milliseconds. Zeros on the CPU.
  CardLimits measure_limits() const;

 private:
  double least_seconds(const char* kernel, const ak::SpanRequest& request) const;
  Case described(std::string label, const ak::SizeFields& fields) const;
  ak::LaunchConfig wide_config(int copies) const;
  void launch(const char* kernel, std::string argument, const ak::LaunchConfig& config = {}) const;

  Device& device_;
  const Target& target_;
  std::unique_ptr<Module> module_;
  std::unique_ptr<Oracle> oracle_;
  long long eviction_bytes_;
  std::unique_ptr<Buffer> eviction_;
};

}  // namespace autokernel
