#pragma once

#include <vector>

#include "autokernel/support/source_tree.hpp"

// What NVRTC needs in order to accept the includes that nvcc does.
namespace autokernel {

/// The C and C++ headers, as far as device code uses them. They have to be files: given to NVRTC
/// from memory, they would hide those of the same names that libcu++ 12.4 has in its own folders.
void write_standard_headers(const fs::path& folder);

/// Under NVRTC alone, some of the toolkit's headers make int64_t a `long long`. These copies make
/// it a `long`, as nvcc does, so that both compilers choose the same overloads.
SourceTree headers_with_long_int64(const std::vector<fs::path>& toolkit_folders);

}  // namespace autokernel
