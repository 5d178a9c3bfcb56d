#pragma once

#include <vector>

#include "autokernel/edit/change.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel::edit {

/// The kernel after all of the changes, in order. Throws Refusal if any does not apply.
SourceTree apply_changes(const SourceTree& kernel, const std::vector<FileChange>& changes);

}  // namespace autokernel::edit
