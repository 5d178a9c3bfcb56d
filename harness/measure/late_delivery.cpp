#include "late_delivery.hpp"

#include <algorithm>

namespace autokernel {

LateDelivery::LateDelivery(const TargetKernels& target, std::vector<ak::LateSpan> spans)
    : target_(target), device_(target.device()), spans_(std::move(spans)) {
  constexpr long long kFlagBytes = 16;
  const long long table_bytes = std::ssize(spans_) * sizeof(ak::LateSpan);
  long long bytes = table_bytes + kFlagBytes;
  for (const ak::LateSpan& span : spans_) bytes += 2 * span.bytes;
  store_ = device_.allocate({bytes});
  request_ = {store_->address, static_cast<int>(spans_.size()), store_->address + table_bytes};
  ak::Address next = request_.written_early + kFlagBytes;
  for (ak::LateSpan& span : spans_) {
    span.decoy = next;
    span.real = next + span.bytes;
    next += 2 * span.bytes;
  }
  device_.write(request_.spans, spans_.data(), table_bytes);
}

KernelLaunch LateDelivery::launch() const {
  const Machine& machine = device_.machine();
  // On few multiprocessors, so that the call's first blocks have room whatever they need.
  const ak::LaunchConfig config{.grid = std::max(machine.multiprocessors / 8, 1),
                                .block = machine.is_cpu ? 1 : 512};
  return {target_.module(), "deliver_late", config, bytes_of(request_)};
}

void LateDelivery::keep_as_decoys() const {
  for (const ak::LateSpan& span : spans_) device_.copy(span.decoy, span.live, span.bytes);
}

void LateDelivery::use_poison_as_decoys() const {
  for (const ak::LateSpan& span : spans_)
    device_.set_bytes(span.decoy, ak::kPoisonByte, span.bytes);
}

void LateDelivery::withhold() const {
  device_.set_bytes(request_.written_early, 0, sizeof(unsigned));
  for (const ak::LateSpan& span : spans_) {
    device_.copy(span.real, span.live, span.bytes);
    device_.copy(span.live, span.decoy, span.bytes);
  }
}

bool LateDelivery::was_written_early() const {
  return read_value<unsigned>(device_, request_.written_early) != 0;
}

}  // namespace autokernel
