#pragma once

#include <optional>
#include <string>

#include "autokernel/store/plan_run.hpp"
#include "commands.hpp"

// A night over a plan, on the terminal.
namespace autokernel {

/// Unset unless the flags name a plan, or the folder of a night over one. Throws Error if there has
/// been no such night.
std::optional<PlanRun> open_plan_run(const Arguments& arguments);

/// The model's time before and after, a row for each target, and what it all cost.
std::string describe_plan_progress(const PlanRun& whole);

/// What `status --json` prints for one run.
nlohmann::json status_json(const Run& run);

ExitCode plan_status(const Arguments& arguments, const PlanRun& whole);

}  // namespace autokernel
