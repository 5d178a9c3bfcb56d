#include "autokernel/harness/toolkit_search.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <sstream>
#include <string>

namespace autokernel {
namespace {

#ifdef __aarch64__
constexpr const char* kDebianLibraryFolder = "lib/aarch64-linux-gnu";
constexpr const char* kCondaTargetFolder = "targets/sbsa-linux";
#else
constexpr const char* kDebianLibraryFolder = "lib/x86_64-linux-gnu";
constexpr const char* kCondaTargetFolder = "targets/x86_64-linux";
#endif

std::string variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::vector<fs::path> folders_on_path() {
  std::vector<fs::path> folders;
  std::istringstream entries(variable_or_empty("PATH"));
  for (std::string entry; std::getline(entries, entry, ':');) {
    // A relative entry would load a library from wherever the user happens to be.
    if (entry.starts_with('/')) folders.emplace_back(entry);
  }
  return folders;
}

/// Where pip puts NVIDIA's wheels in an environment.
std::vector<fs::path> wheel_folders(const fs::path& prefix) {
  std::vector<fs::path> folders;
  std::error_code error;
  for (fs::directory_iterator entry(prefix / "lib", error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with("python3")) continue;
    folders.push_back(entry->path() / "site-packages/nvidia");
    folders.push_back(entry->path() / "dist-packages/nvidia");
  }
  std::ranges::sort(folders, std::greater());
  return folders;
}

}  // namespace

std::vector<fs::path> toolkit_roots() {
  std::error_code ignored;
  const fs::path own_prefix =
      fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
  std::vector<fs::path> roots = {variable_or_empty("CUDA_HOME"),
                                 variable_or_empty("CUDA_PATH"),
                                 own_prefix.empty() ? "" : own_prefix / "lib/autokernel/toolkit",
                                 AUTOKERNEL_BUILD_CUDA_ROOT,
                                 "/usr/local/cuda",
                                 "/opt/cuda"};
  // Activating a conda or Python environment puts its bin folder on PATH, as a toolkit's is.
  for (const fs::path& bin : folders_on_path()) roots.push_back((bin / "..").lexically_normal());
  if (const passwd* user = getpwuid(getuid())) roots.push_back(fs::path(user->pw_dir) / ".local");
  roots.insert(roots.end(), {"/usr/local", "/usr"});
  std::erase(roots, fs::path());
  return roots;
}

std::vector<ToolkitFiles> toolkits_in(const fs::path& root) {
  std::vector<ToolkitFiles> found;
  const auto look = [&](const fs::path& headers_root, const fs::path& library_root) {
    std::error_code ignored;
    if (!fs::exists(headers_root / "include/cuda_bf16.h", ignored)) return;
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      for (const char* folder : {"lib64", "lib", kDebianLibraryFolder}) {
        const fs::path nvrtc = library_root / folder / name;
        if (fs::exists(nvrtc, ignored)) found.push_back({nvrtc, headers_root / "include"});
      }
    }
  };
  look(root, root);
  look(root / kCondaTargetFolder, root / kCondaTargetFolder);
  for (const fs::path& wheels : wheel_folders(root)) {
    look(wheels / "cu13", wheels / "cu13");
    look(wheels / "cuda_runtime", wheels / "cuda_nvrtc");  // CUDA 12 has a folder per wheel.
  }
  return found;
}

std::optional<fs::path> find_tool(std::string_view name) {
  std::vector<fs::path> folders = folders_on_path();
  for (const fs::path& root : toolkit_roots()) folders.push_back(root / "bin");
  for (const fs::path& folder : folders) {
    if (access((folder / name).c_str(), X_OK) == 0) return folder / name;
  }
  return std::nullopt;
}

}  // namespace autokernel
