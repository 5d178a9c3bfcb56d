#include "exchange_memory.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace autokernel {

void ExchangeMemory::reserve(long long bytes) {
  if (bytes <= bytes_) return;
  if (!device_.id().is_cpu()) {
    // Mapping takes milliseconds, so it grows in large steps.
    constexpr long long kStepBytes = 64 << 20;
    bytes_ = round_up(bytes, kStepBytes);
    device_.finish();
    python_.ask({{"call", "unmap"}});
    on_gpu_.reset();
    on_gpu_ = SharedGpuMemory::allocate(bytes_);
    if (on_gpu_ &&
        python_.ask({{"call", "map_gpu"}, {"bytes", bytes_}, {"handle", on_gpu_->handle}})
            .at("is_mapped")) {
      return;
    }
    on_gpu_.reset();
  }
  bytes_ = bytes;
  on_host_ = python_.shared_memory(bytes);
  python_.ask({{"call", "map_host"}, {"bytes", bytes}});
}

void ExchangeMemory::copy_to(ak::Address to, long long offset, long long bytes) {
  if (on_gpu_) return device_.copy(to, on_gpu_->address + offset, bytes);
  device_.write(to, &on_host_[offset], bytes);
}

void ExchangeMemory::copy_from(ak::Address from, long long offset, long long bytes) {
  if (on_gpu_) return device_.copy(on_gpu_->address + offset, from, bytes);
  device_.read(from, &on_host_[offset], bytes);
}

void ExchangeMemory::clear(long long bytes) {
  if (on_gpu_) return device_.set_bytes(on_gpu_->address, 0, bytes);
  std::ranges::fill(on_host_.first(bytes), 0);
}

}  // namespace autokernel
