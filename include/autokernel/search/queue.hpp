#pragma once

#include <optional>
#include <string>

#include "autokernel/lab/lab.hpp"

// The user's own candidates. Any process may queue one, and whichever holds the run judges it.
namespace autokernel {

/// Queues the diff, saved reply, source file or kernel folder at `path`, and returns its ticket.
/// It is a change to the kernel of `base`, or else to the best one. Throws Error.
std::string queue_candidate(const Run& run, const fs::path& path, std::optional<int> base = {});

bool is_queued(const fs::path& run_folder, const std::string& ticket);

/// Only for the process that holds the run.
void withdraw_candidate(const fs::path& run_folder, const std::string& ticket);

/// Makes the candidate the run's next experiment, with no repairs.
const Experiment& judge_candidate(Lab& lab, const std::string& ticket);

/// Takes up what other processes have left: retractions, then the candidates, oldest first.
void judge_queued_candidates(Lab& lab);

}  // namespace autokernel
