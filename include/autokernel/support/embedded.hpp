#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "autokernel/support/source_tree.hpp"

// Files compiled into the binary, named by their path in the repository.
namespace autokernel {

/// Throws std::out_of_range if there is no such file.
const std::string& embedded_file(const std::string& path);

/// Every file under `folder`, named relative to it; empty if there is none.
SourceTree embedded_tree(std::string_view folder);

/// The names of the folders directly under `folder`, sorted.
std::vector<std::string> embedded_subfolders(std::string_view folder);

}  // namespace autokernel
