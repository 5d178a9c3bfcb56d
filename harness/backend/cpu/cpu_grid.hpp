#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "autokernel/kernel/host_runtime.hpp"
#include "autokernel/kernel/plan.hpp"

// Runs a CUDA grid on the calling thread: one block at a time, each of its threads a fiber.
namespace autokernel {

inline constexpr int kCpuSharedBytes = 99 << 10;

/// A dependent launch starts before the one before it, which then runs inside it.
struct Overlap {
  std::size_t depth = 0;  ///< How many launches are waiting for this one.
  /// Called once, if it is set: when a block can go no further without it, or else at the end.
  std::function<void()> run_earlier;
};

ak::HostRuntime& host_runtime(std::size_t depth = 0);

/// `kernel` takes one struct by value, whose bytes are `argument`. Its library must use the runtime
/// of that depth.
void run_grid(void* kernel, const ak::LaunchConfig& config, std::string_view argument,
              std::span<char> static_shared, const Overlap& overlap = {});

}  // namespace autokernel
