#pragma once

#include <string>
#include <utility>
#include <vector>

#include "autokernel/store/run.hpp"

namespace autokernel {

/// The content of night.json: what counts against --budget-usd and --hours. A night lasts over
/// kills and resumes, until it reaches one of its ends.
struct NightCount {
  bool is_under_way = false;
  double seconds = 0;
  double usd = 0;            ///< With all that requests in flight have reserved.
  double estimated_usd = 0;  ///< The part of `usd` that no server confirmed.
  double earlier_usd = 0;    ///< What had been spent before this night.
  std::string answered_by;   ///< A hash of the settings under which a model last answered well.
  std::string model;         ///< Its name, which a server that is away cannot give.
};

/// The runs that share their nights, and the folder that counts them: a run's own, or a plan's.
struct Account {
  Account(const Run& run) : folder(run.folder), runs{&run} {}
  Account(fs::path folder, std::vector<const Run*> runs)
      : folder(std::move(folder)), runs(std::move(runs)) {}

  fs::path folder;
  std::vector<const Run*> runs;
};

/// The latest night. If its file is damaged, everything that the runs have recorded counts towards
/// it.
NightCount read_night(const Account& account);

void write_night(const fs::path& folder, const NightCount& night);

/// Makes the next `run` start a new count.
void end_night(const Account& account);

/// Of all nights, with the requests that were lost to a stop or a kill.
Usage account_usage(const Account& account);

}  // namespace autokernel
