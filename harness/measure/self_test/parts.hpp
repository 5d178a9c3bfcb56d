#pragma once

#include <utility>

#include "autokernel/core/rejection.hpp"
#include "autokernel/measure/self_test.hpp"

namespace autokernel {

template <typename... Args>
[[noreturn]] void blame_target(fmt::format_string<Args...> format, Args&&... args) {
  throw Rejection(Outcome::violation, format, std::forward<Args>(args)...);
}

/// What describe() and hidden_size() say must be sound, and agree with target.json.
void check_descriptions(const TargetKernels& kernels, std::uint64_t seed,
                        const StageReport& report);

}  // namespace autokernel
