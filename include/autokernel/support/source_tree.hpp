#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

#include "autokernel/support/files.hpp"

namespace autokernel {

/// A folder of text files in memory: relative path to content.
using SourceTree = std::map<std::string, std::string>;

inline constexpr std::string_view kKernelEntryFile = "kernel.cu";
inline constexpr std::size_t kKernelLimitBytes = 512 << 10;
inline constexpr std::size_t kKernelLimitFiles = 32;

/// Several times the largest kernel, and more than 128,000 tokens can spell.
inline constexpr std::size_t kReplyLimitBytes = 2 << 20;

/// Whether a kernel may hold a file of this name: no folder, only letters, digits, '_', '-' and
/// '.', no leading '.' or '-', and ending in .cu, .cuh, .h or .hpp.
bool is_kernel_file_name(std::string_view name);

/// Reads a kernel's source files as normalized text that ends in a line feed, passing over other
/// files. Throws Error for a link, a missing kernel.cu or a kernel past the limits. A source file
/// in place of the folder is read with read_kernel_file.
SourceTree read_kernel_folder(const fs::path& folder);

/// Whether the path ends in .cu, .cuh, .h or .hpp, in either case.
bool is_source_file(const fs::path& path);

/// `kernel` with this file in it, and with the files beside it that it includes. A .cu file of a
/// name that `kernel` lacks, such as new.cu, becomes kernel.cu.
SourceTree read_kernel_file(const fs::path& path, SourceTree kernel = {});

/// Writes the files and removes kernel source files that `kernel` does not hold.
void write_kernel_folder(const fs::path& folder, const SourceTree& kernel);

/// SHA-256 over names and contents.
std::string hash_tree(const SourceTree& tree);

}  // namespace autokernel
