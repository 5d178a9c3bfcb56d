#include "autokernel/support/source_tree.hpp"

#include <algorithm>
#include <cctype>

#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"

namespace autokernel {
namespace {

bool has_source_extension(std::string_view name) {
  return name.ends_with(".cu") || name.ends_with(".cuh") || name.ends_with(".h") ||
         name.ends_with(".hpp");
}

}  // namespace

bool is_kernel_file_name(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  return name.size() <= 100 && has_source_extension(name) && name.front() != '.' &&
         name.front() != '-' && std::all_of(name.begin(), name.end(), allowed);
}

SourceTree read_kernel_folder(const fs::path& folder) {
  std::error_code error;
  SourceTree kernel;
  std::size_t bytes = 0;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || !has_source_extension(name)) continue;
    if (!is_kernel_file_name(name)) {
      throw Error("{} cannot be a kernel's file. Name it with letters, digits, '_', '-' and '.'.",
                  entry.path().string());
    }
    if (entry.is_symlink() || !entry.is_regular_file()) {
      throw Error("{} is not a plain file. Put a copy of the source there.", entry.path().string());
    }
    std::string& text = kernel[name] = read_text(entry.path(), kKernelLimitBytes);
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
    bytes += text.size();
    if (bytes > kKernelLimitBytes || kernel.size() > kKernelLimitFiles) {
      throw Error(
          "the kernel in {} is past the limit of {} files and {} KiB. Keep only its source "
          "there.",
          folder.string(), kKernelLimitFiles, kKernelLimitBytes >> 10);
    }
  }
  if (error) {
    throw Error("cannot read the kernel folder {}: {}. Name a folder that holds {}.",
                folder.string(), error.message(), kKernelEntryFile);
  }
  if (!kernel.contains(std::string(kKernelEntryFile))) {
    throw Error("{} has no {}. Name a kernel's folder.", folder.string(), kKernelEntryFile);
  }
  return kernel;
}

void write_kernel_folder(const fs::path& folder, const SourceTree& kernel) {
  for (const auto& [name, text] : kernel) write_file(folder / name, text);
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (is_kernel_file_name(name) && !kernel.contains(name)) fs::remove(entry.path());
  }
}

std::string hash_tree(const SourceTree& tree) {
  std::string listing;
  for (const auto& [name, text] : tree) listing += fmt::format("{}  {}\n", sha256(text), name);
  return sha256(listing);
}

}  // namespace autokernel
