#pragma once

#include <vector>

#include "autokernel/export/bundle.hpp"

// Kernels of ggml-matvec as a folder that installs itself into a llama.cpp checkout.
namespace autokernel {

/// Whether it is ggml-matvec, or a run's copy that takes the same arguments.
bool is_for_llama_cpp(const Target& target);

/// Every file of the export. The bundles are compiled, and are renamed after their types. Their
/// scored sizes are the matrices that install.py times. Throws Error for any other target, and
/// for two of one type.
SourceTree llama_cpp_files(std::vector<Bundle> bundles);

}  // namespace autokernel
