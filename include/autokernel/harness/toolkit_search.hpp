#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "autokernel/support/files.hpp"

namespace autokernel {

inline constexpr std::string_view kToolkitAdvice =
    "Install the CUDA Toolkit (12 or 13) and set CUDA_HOME to its folder, or run `pip install "
    "nvidia-cuda-nvrtc nvidia-cuda-runtime` in an active Python environment.";

/// NVRTC and the headers that were installed with it. The two must match.
struct ToolkitFiles {
  fs::path nvrtc;
  fs::path include_folder;

  bool operator==(const ToolkitFiles&) const = default;
};

/// The folders that may hold a toolkit, in order of preference.
std::vector<fs::path> toolkit_roots();

/// What `root` holds as a toolkit's folder, a system prefix, or a conda or Python environment.
std::vector<ToolkitFiles> toolkits_in(const fs::path& root);

/// A program on PATH, or else in a toolkit.
std::optional<fs::path> find_tool(std::string_view name);

}  // namespace autokernel
