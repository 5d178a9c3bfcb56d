#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/support/files.hpp"

namespace autokernel {

/// A CUDA version as the driver gives it: 12080 for 12.8.
using CudaVersion = int;

std::string describe_cuda(CudaVersion version);

/// What a toolkit has to suit. 0 is for a part that is not there.
struct ToolkitNeeds {
  int capability = 0;
  CudaVersion driver = 0;
};

/// Empty if the compilers of this version suit, or else the rest of a sentence about them.
std::string why_unsuited(CudaVersion version, const ToolkitNeeds& needs);

/// How to install a toolkit that suits.
std::string toolkit_advice(const ToolkitNeeds& needs);

/// NVRTC and the headers that were installed with it. The two must match.
struct ToolkitFiles {
  fs::path nvrtc;
  fs::path include_folder;
  CudaVersion version = 0;

  /// NVRTC opens this by name as it compiles.
  fs::path builtins() const;
  std::vector<fs::path> header_folders() const;

  bool operator==(const ToolkitFiles&) const = default;
};

/// The first toolkit in `roots` that suits. Throws Error, with the reason and the fix, if none
/// does.
ToolkitFiles choose_toolkit(const std::vector<fs::path>& roots, const ToolkitNeeds& needs);

/// The toolkit that compiles for this capability on this machine: one that suits the driver too,
/// if there is one. Throws Error.
ToolkitFiles toolkit_for(int capability);

/// The folders that may hold a toolkit, in order of preference.
std::vector<fs::path> toolkit_roots();

/// What `root` holds as a toolkit's folder, a system prefix, or a conda or Python environment.
std::vector<ToolkitFiles> toolkits_in(const fs::path& root);

/// A program on PATH, or else in a toolkit.
std::optional<fs::path> find_tool(std::string_view name);

}  // namespace autokernel
