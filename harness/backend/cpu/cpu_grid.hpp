#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "autokernel/kernel/host_runtime.hpp"
#include "autokernel/kernel/plan.hpp"

// Runs a CUDA grid on the calling thread: one block at a time, each of its threads a fiber.
namespace autokernel {

inline constexpr int kCpuSharedBytes = 99 << 10;

ak::HostRuntime& host_runtime();

/// `kernel` takes one struct by value, whose bytes are `argument`. `run_earlier`, unless it is empty, is
/// called once: when the first block can go no further without the launch before, or at the end.
void run_grid(void* kernel, const ak::LaunchConfig& config, std::string_view argument,
              std::span<char> static_shared, std::function<void()> run_earlier);

}  // namespace autokernel
