#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/edit/change.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel::edit {

inline constexpr std::size_t kPathLimitBytes = 400;

/// The path on a line that holds nothing else but decoration, such as "**File: `a.cuh`**", or "".
std::string path_on_line(std::string_view line);

/// Turns the paths in a reply into names of kernel files.
class FileNames {
 public:
  FileNames(const SourceTree& kernel, const std::vector<FileChange>& changes);

  /// Throws Refusal unless the path names a file directly inside the kernel's folder.
  std::string resolve(std::string_view path) const;

 private:
  /// Folders that stand for the kernel's, since the reply puts a file of the kernel in them.
  std::set<std::string, std::less<>> kernel_folders_;
};

}  // namespace autokernel::edit
