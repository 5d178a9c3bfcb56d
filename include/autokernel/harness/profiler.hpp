#pragma once

#include <nlohmann/json_fwd.hpp>

#include "autokernel/harness/judge.hpp"

namespace autokernel {

/// Runs a worker's "profile" job under Nsight Compute. Throws nothing but Stopped.
Profile run_profiler(const nlohmann::json& job, JudgeOptions options);

}  // namespace autokernel
