#pragma once

#include <string>

#include "autokernel/store/run.hpp"

namespace autokernel {

/// The content of night.json: what counts against --budget-usd and --hours. A night lasts over
/// kills and resumes, until it reaches one of its ends.
struct NightCount {
  bool is_under_way = false;
  double seconds = 0;
  double usd = 0;            ///< With all that requests in flight have reserved.
  double estimated_usd = 0;  ///< The part of `usd` that no server confirmed.
  double earlier_usd = 0;    ///< What the run had cost before this night.
  std::string answered_by;   ///< A hash of the settings under which a model last answered well.
};

/// The latest night. If its file is damaged, everything that the run has recorded counts towards
/// it.
NightCount read_night(const Run& run);

void write_night(const fs::path& run_folder, const NightCount& night);

/// Makes the next `run` start a new count.
void end_night(const Run& run);

}  // namespace autokernel
