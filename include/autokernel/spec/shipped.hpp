#pragma once

#include <string>
#include <vector>

#include "autokernel/core/machine.hpp"
#include "autokernel/spec/target.hpp"

// The kernels that come with a target: `naive`, and `smNN` for the GPU families.
namespace autokernel {

/// 80 for "sm80", and 0 for a portable kernel.
int kernel_family(const std::string& name);

/// The name of the fastest shipped kernel that can run on `machine`.
std::string best_shipped_kernel(const Target& target, const Machine& machine);

/// Reads "best", a shipped kernel's name or a folder's path. Throws Error.
SourceTree find_kernel(const Target& target, const std::string& name_or_folder,
                       const Machine& machine);

/// Of a built-in target.
std::vector<std::string> shipped_kernel_names(const std::string& target);

}  // namespace autokernel
