#pragma once

#include <functional>
#include <optional>

#include "autokernel/support/files.hpp"

// Keeps the workers of all autokernel processes on a machine out of each other's timing.
namespace autokernel {

/// Named after the GPU's PCI address, which CUDA_VISIBLE_DEVICES does not change, and a MIG
/// slice's UUID. Creates no CUDA context. Unset if there is no such GPU.
std::optional<fs::path> card_lock_path(int index);

/// Takes a flock on `path` in place of any that this process holds, calling `on_wait` now and then
/// while it waits. Does nothing where the file can be neither opened nor made.
void lock_card(const fs::path& path, bool exclusive, const std::function<void()>& on_wait);

/// Exiting does this too.
void unlock_card();

}  // namespace autokernel
