#include "autokernel/support/source_tree.hpp"

#include <algorithm>
#include <cctype>
#include <set>

#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

void add_source(SourceTree& kernel, const std::string& name, const fs::path& path) {
  if (fs::is_symlink(path) || !fs::is_regular_file(path)) {
    throw Error("{} is not a plain file. Put a copy of the source there.", path.string());
  }
  std::string& text = kernel[name] = read_text(path, kKernelLimitBytes);
  if (!text.empty() && !text.ends_with('\n')) text += '\n';
  std::size_t bytes = 0;
  for (const auto& file : kernel) bytes += file.second.size();
  if (bytes > kKernelLimitBytes || kernel.size() > kKernelLimitFiles) {
    throw Error(
        "the kernel in {} is past the limit of {} files and {} KiB. Keep only its source there.",
        path.parent_path().string(), kKernelLimitFiles, kKernelLimitBytes >> 10);
  }
}

void add_included(SourceTree& kernel, const std::string& name, const fs::path& folder,
                  std::set<std::string>& added) {
  for (const std::string& line : split_lines(kernel.at(name))) {
    if (!trim(line).starts_with('#') || line.find("include") == std::string::npos) continue;
    const std::size_t start = line.find_first_of("\"<") + 1;
    const std::string other = line.substr(start, line.find_first_of("\">", start) - start);
    if (!is_kernel_file_name(other) || !fs::exists(folder / other) || !added.insert(other).second)
      continue;
    add_source(kernel, other, folder / other);
    add_included(kernel, other, folder, added);
  }
}

bool is_source_extension(std::string_view extension) {
  return extension == ".cu" || extension == ".cuh" || extension == ".h" || extension == ".hpp";
}

}  // namespace

bool is_source_file(const fs::path& path) {
  return is_source_extension(lower_case(path.extension().string()));
}

bool is_kernel_file_name(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  return name.size() <= 100 && is_source_extension(fs::path(name).extension().string()) &&
         name.front() != '.' && name.front() != '-' && std::ranges::all_of(name, allowed);
}

SourceTree read_kernel_folder(const fs::path& folder) {
  std::error_code error;
  SourceTree kernel;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    // Nothing can include a copy such as "kernel (1).cu".
    const std::string name = entry.path().filename();
    if (is_kernel_file_name(name)) add_source(kernel, name, entry.path());
  }
  if (error == std::errc::not_a_directory && is_source_file(folder))
    return read_kernel_file(folder);
  if (error) {
    throw Error("cannot read the kernel folder {}: {}. Name a folder that holds {}.",
                folder.string(), error.message(), kKernelEntryFile);
  }
  if (!kernel.contains(std::string(kKernelEntryFile))) {
    throw Error("{} has no {}. Name a kernel's folder.", folder.string(), kKernelEntryFile);
  }
  return kernel;
}

SourceTree read_kernel_file(const fs::path& path, SourceTree kernel) {
  std::string name = path.filename();
  if (!kernel.contains(name)) {
    if (lower_case(path.extension().string()) != ".cu") {
      throw Error("{} is no file of the kernel. Give the .cu file that includes it, or its folder.",
                  path.string());
    }
    name = kKernelEntryFile;
  }
  add_source(kernel, name, path);
  if (trim(kernel[name]).empty()) throw Error("{} is empty. Save the source there.", path.string());
  std::set<std::string> added = {name};
  add_included(kernel, name, path.parent_path(), added);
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
