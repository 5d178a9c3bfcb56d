#pragma once

#include <span>
#include <string_view>

#include "autokernel/kernel/host_runtime.hpp"
#include "autokernel/kernel/plan.hpp"

// Runs a CUDA grid on the calling thread: one block at a time, each of its threads a fiber.
namespace autokernel {

inline constexpr int kCpuSharedBytes = 99 << 10;

ak::HostRuntime& host_runtime();

/// `kernel` takes one struct by value, whose bytes are `argument`.
void run_grid(void* kernel, const ak::LaunchConfig& config, std::string_view argument,
              std::span<char> static_shared);

}  // namespace autokernel
