#pragma once

#include <string>
#include <vector>

#include "autokernel/harness/machine.hpp"
#include "autokernel/support/source_tree.hpp"

// The kernels under kernels/<target>: `naive`, and `smNN` for the GPU families.
namespace autokernel {

std::vector<std::string> shipped_kernel_names(const std::string& target);

/// The name of the fastest shipped kernel that can run on `machine`.
std::string best_shipped_kernel(const std::string& target, const Machine& machine);

/// Reads "best", a shipped kernel's name or a folder's path. Throws Error.
SourceTree find_kernel(const std::string& target, const std::string& name_or_folder,
                       const Machine& machine);

}  // namespace autokernel
