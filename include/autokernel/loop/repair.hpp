#pragma once

#include <optional>
#include <string>

#include "autokernel/core/verdict.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel {

/// What is wrong with the experiment under way.
struct Repair {
  std::string hypothesis;
  SourceTree kernel;               ///< What the repair will apply to.
  std::optional<Verdict> verdict;  ///< On `kernel`; unset while no edit has applied.
  std::string diff;                ///< The experiment's change so far.
  /// Set if the latest reply's edit did not apply.
  std::string rejected_reply;
  std::string edit_error;
  int repairs_left = 0;  ///< This one included.
};

}  // namespace autokernel
