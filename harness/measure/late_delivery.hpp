#pragma once

#include <memory>
#include <vector>

#include "autokernel/oracle/target_kernels.hpp"

namespace autokernel {

/// Proves that a call which overlaps the one before it waits for that one. What the call may not
/// touch yet holds decoys, and a launch just before it puts the real values there, late.
class LateDelivery {
 public:
  /// Only `live` and `bytes` of each span are given.
  LateDelivery(const TargetKernels& target, std::vector<ak::LateSpan> spans);

  /// To go right before the call.
  KernelLaunch launch() const;

  /// These two take what the spans hold now as the decoys, or poison instead.
  void keep_as_decoys() const;
  void use_poison_as_decoys() const;

  /// Takes what the spans hold now as the real values, and puts the decoys in their place.
  void withhold() const;

  /// Whether the call changed a decoy.
  bool was_written_early() const;

 private:
  const TargetKernels& target_;
  Device& device_;
  std::vector<ak::LateSpan> spans_;
  std::unique_ptr<Buffer> store_;
  ak::DeliveryRequest request_{};
};

}  // namespace autokernel
