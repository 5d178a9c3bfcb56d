#pragma once

#include <optional>
#include <set>
#include <string_view>

#include "autokernel/store/run.hpp"

// Where the search looks next. All of it follows from the records, so it survives a restart.
namespace autokernel {

/// A hypothesis that holds this asks for a side branch.
inline constexpr std::string_view kRewriteMark = "[rewrite]";
inline constexpr int kBranchSteps = 3;
inline constexpr int kStallExperiments = 4;

/// How often kStallExperiments in a row have gained nothing worth the name.
int count_stalls(const Run& run);

/// Whether the experiment's kernel is correct, and near enough to its parent's speed to work on.
bool is_promising(const Experiment& experiment);

/// Whether the model marked the experiment as a rewrite, outside any side branch.
bool is_rewrite(const Experiment& experiment);

/// A rewrite that is correct but not yet faster, with the experiments that have continued it.
struct Branch {
  int root = 0;
  int head = 0;  ///< The fastest of them.
  int steps_left = kBranchSteps;
};

/// The oldest side branch with steps left whose root is not `busy`.
std::optional<Branch> open_branch(const Run& run, const std::set<int>& busy = {});

}  // namespace autokernel
