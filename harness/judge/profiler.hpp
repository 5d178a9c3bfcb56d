#pragma once

#include <nlohmann/json_fwd.hpp>

#include "autokernel/judge/judge.hpp"

namespace autokernel {

/// Runs a worker's "profile" job under Nsight Compute. A failure of either is in the result.
Profile run_profiler(const nlohmann::json& job, JudgeOptions options);

}  // namespace autokernel
