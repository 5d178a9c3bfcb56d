#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "autokernel/support/source_tree.hpp"

namespace autokernel {

/// What a reply proposes. Exactly one of `kernel` and `error` is set.
struct Proposal {
  std::string hypothesis;            ///< Empty if the reply has none.
  std::string note;                  ///< Empty if the reply has none.
  bool has_edit = false;             ///< Whether the reply tried to change anything.
  std::optional<SourceTree> kernel;  ///< The kernel with every edit applied.
  std::string error;                 ///< Why nothing was applied, and what to send instead.
};

/// Reads a model's reply, or a bare diff, and applies all of its edits to `kernel` or none.
Proposal apply_reply(std::string_view reply, const SourceTree& kernel);

/// For a change that was made in another way. Throws Error, worded for its author, if apply_reply
/// would refuse the result.
void check_edited_kernel(const SourceTree& before, const SourceTree& after);

/// A diff that `git apply` accepts inside the kernel's folder. Empty if nothing differs.
std::string make_diff(const SourceTree& before, const SourceTree& after);

/// The inverse of make_diff, with no tolerance. Throws Error if the diff does not fit exactly.
SourceTree apply_exact_diff(const SourceTree& before, std::string_view diff);

}  // namespace autokernel
