#pragma once

#include "protocol.hpp"

namespace autokernel {

/// Runs the job under Nsight Compute. A failure of either is in the result.
Profile run_profiler(const job::CallForProfiler& job, JudgeOptions options);

/// Fills in `launches`, which are named and in order, from the log of `ncu --csv`.
Profile read_profile(std::string_view log, std::vector<LaunchProfile> launches);

}  // namespace autokernel
