#pragma once

#include <optional>

#include "autokernel/support/source_tree.hpp"

namespace autokernel {

/// `origin` with the changes of both sides. Unset if they change the same lines in different ways,
/// or the result is past a kernel's limits.
std::optional<SourceTree> merge_kernels(const SourceTree& origin, const SourceTree& ours,
                                        const SourceTree& theirs);

}  // namespace autokernel
