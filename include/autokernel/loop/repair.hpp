#pragma once

#include <optional>
#include <string>

#include "autokernel/harness/verdict.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel {

/// What is wrong with the experiment under way.
struct Repair {
  std::string hypothesis;
  /// The latest kernel that was judged, with its verdict. Unset while no edit has applied.
  std::optional<SourceTree> kernel;
  std::optional<Verdict> verdict;
  std::string diff;  ///< From the best kernel to `kernel`.
  /// Set if the latest reply's edit did not apply.
  std::string rejected_reply;
  std::string edit_error;
  int repairs_left = 0;  ///< This one included.
};

}  // namespace autokernel
