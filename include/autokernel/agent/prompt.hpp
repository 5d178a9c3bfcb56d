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
  std::string tools_guide;  ///< Empty for a model that is given no tools.
};

/// What the search asks of one experiment.
struct Assignment {
  /// How the experiment begins: with its move, aim and branch, and the kernel that it edits.
  Journal start;
  int stage = 0;         ///< Counts round the stages of prompts/stages.md.
  int steps_left = 0;    ///< On its side branch, this one included.
  bool is_alone = true;  ///< Or other experiments on this target are under way beside it.
};

/// The techniques that suit this device's family.
std::string playbook_for(const Machine& machine);

/// Asks for a new experiment.
Prompt experiment_prompt(const PromptSources& sources, const Assignment& assignment = {});

/// Asks for a failed attempt to be mended. It stands alone: the model has no memory of the first.
Prompt repair_prompt(const PromptSources& sources, const Candidate& candidate, int repairs_left);

/// The run's steer.md, after its plan's if it is part of one. A file that is unreadable or too long
/// is a notice, since it must not end the night.
std::string read_steer(const Run& run, const Notice& notice);

}  // namespace autokernel
