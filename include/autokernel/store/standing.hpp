#pragma once

#include <optional>
#include <string>

#include "autokernel/store/run.hpp"

// A run's kernels beside what the user already has.
namespace autokernel {

/// Unset unless the experiment was timed, on the kind of card that the peers were timed on.
std::optional<Standing> standing_of(const Run& run, const Experiment& experiment);

/// Of the best kernel, from its fresh measurement if there is one.
std::optional<Standing> best_standing(const Run& run);

/// The peers that were fastest at a scored size, such as "eager and torch.compile".
std::string describe_peers(const Standing& standing);

/// Such as "use ours at 1 of 2 sizes".
std::string describe_advice(const Standing& standing);

/// The --tolerance that the run was started with.
std::optional<AccuracyBudget> budget_of(const Run& run);

/// The best kernel's worst error, which under a budget is the share of it that was used.
std::optional<double> best_error(const Run& run);

}  // namespace autokernel
