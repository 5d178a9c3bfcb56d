#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "autokernel/core/verdict.hpp"

// What a kernel's author can learn of it at the public sizes. None of it plays a part in a verdict.
namespace autokernel {

/// A kernel's build.
struct Inspection {
  Verdict verdict;
  std::string sass;         ///< nvdisasm's listing, with source lines, if it was asked for.
  std::string why_no_sass;  ///< With the fix.
};

struct Spread {
  double least = 0;
  double median = 0;
  double most = 0;
};

/// A place in a launch: its start, an AK_MARK or its end. The spreads are over warps.
struct TimelinePoint {
  std::string name;
  long long warps = 0;  ///< That passed it.
  Spread at_us;         ///< Since the call's first warp started.
  Spread phase_us;      ///< Since the same warp's previous point.
};

struct LaunchTimeline {
  std::string kernel;
  long long blocks = 0;
  long long block_step = 1;  ///< One block in this many was recorded.
  /// Since the launch before ended, which may be the previous call's. Below 0 if they overlap.
  std::optional<double> gap_us;
  int multiprocessors = 0;  ///< That ran a recorded block.
  Spread multiprocessor_blocks;
  Spread multiprocessor_end_us;
  std::vector<TimelinePoint> points;  ///< In the order in which warps pass them.
};

/// Where the time goes in one call, the last of a few that ran back to back.
struct Timeline {
  std::string size;
  double timer_step_us = 0;  ///< The finest step seen of the clock that all blocks share.
  double overhead_us = 0;    ///< What the recording adds to a call.
  std::vector<LaunchTimeline> launches;
};

struct Study {
  Verdict verdict;  ///< `passed`, with a timed run if one was asked for, or the kernel's fault.
  std::vector<Timeline> timelines;
};

void to_json(nlohmann::json& json, const Inspection& inspection);
void from_json(const nlohmann::json& json, Inspection& inspection);
void to_json(nlohmann::json& json, const Study& study);
void from_json(const nlohmann::json& json, Study& study);

}  // namespace autokernel
