#pragma once

#include <functional>
#include <string>

namespace autokernel {

/// Receives the stage in a few words, such as "checking prefill_2048".
using StageReport = std::function<void(const std::string&)>;

/// What goes wrong in a stage that starts so is no verdict on the candidate.
inline constexpr const char* kParentStage = "timing the parent at ";

}  // namespace autokernel
