#pragma once

#include <optional>
#include <string>

#include "autokernel/lab/lab.hpp"
#include "autokernel/model/provider.hpp"

namespace autokernel {

/// Each level above 0 gives the history, notes and logs a quarter of the room. The last level also
/// leaves out the playbook.
inline constexpr int kMostBrevity = 3;

inline constexpr std::size_t kDigestBytes = 8 << 10;

struct PromptSources {
  const Run& run;
  const Target& target;
  const SourceTree& best_kernel;
  std::string steer;
  int brevity = 0;
};

inline constexpr int kBranchSteps = 3;

/// A side branch: a rewrite that is correct but not yet faster, and what has continued it.
struct Branch {
  int root = 0;
  int head = 0;  ///< Its fastest experiment.
  int steps_left = kBranchSteps;
};

/// What sets one request apart from the others in flight.
struct Assignment {
  int lane = 0;
  int lanes = 1;
  int stalls = 0;  ///< Each moves the search on to the next stage and size.
  std::optional<Branch> branch;
};

/// Asks for a new experiment.
Prompt experiment_prompt(const PromptSources& sources, const Assignment& assignment = {});

/// Asks for a failed attempt to be mended. It stands alone: the model has no memory of the first.
Prompt repair_prompt(const PromptSources& sources, const Candidate& candidate, int repairs_left);

/// The run's steer.md; empty if there is none. A file that is unreadable or too long is a notice,
/// since it must not end the night.
std::string read_steer(const Run& run, const Notice& notice);

}  // namespace autokernel
