#pragma once

#include <string>

#include "autokernel/loop/repair.hpp"
#include "autokernel/model/provider.hpp"
#include "autokernel/store/run.hpp"

namespace autokernel {

/// Each level above 0 gives the history, notes and logs a quarter of the room. The last level also
/// leaves out the playbook.
inline constexpr int kMostBrevity = 3;

struct PromptSources {
  const Run& run;
  const Target& target;
  const SourceTree& best_kernel;
  std::string steer;
  int brevity = 0;
};

/// Asks for a new experiment.
Prompt experiment_prompt(const PromptSources& sources);

/// Asks for a failed attempt to be mended. It stands alone: the model has no memory of the first.
Prompt repair_prompt(const PromptSources& sources, const Repair& repair);

/// The run's steer.md; empty if there is none. A file that is unreadable or too long is a notice,
/// since it must not end the night.
std::string read_steer(const Run& run, const Notice& notice);

/// TFLOP/s for a size that is bound by arithmetic, else GB/s, with the unit.
std::string throughput(const SizeTiming& timing);

}  // namespace autokernel
