#include "autokernel/compile/toolkit_search.hpp"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <set>
#include <sstream>
#include <string>

#include "autokernel/backend/cuda_driver.hpp"
#include "autokernel/support/error.hpp"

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

/// The names in `folder` that start so, the highest first.
std::vector<std::string> names_in(const fs::path& folder, std::string_view start) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(start)) names.push_back(name);
  }
  std::ranges::sort(names, std::greater());
  return names;
}

/// Only the name of its builtins says NVRTC's whole version, short of loading it.
std::set<CudaVersion, std::greater<>> nvrtc_versions_in(const fs::path& folder) {
  std::set<CudaVersion, std::greater<>> versions;
  for (const std::string& name : names_in(folder, "libnvrtc-builtins")) {
    int major = 0;
    int minor = 0;
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): two digits always fit.
    if (std::sscanf(name.c_str(), "libnvrtc-builtins.so.%2d.%2d", &major, &minor) == 2)
      versions.insert(major * 1000 + minor * 10);
  }
  return versions;
}

/// scripts/toolkit.sh has the same table.
CudaVersion oldest_cuda_for(int capability) {
  if (capability == 110) return 13000;
  if (capability == 103 || capability == 121) return 12090;
  return capability >= 100 ? 12080 : 12030;  // Before 12.3, there is no __builtin_bit_cast.
}

}  // namespace

std::string describe_cuda(CudaVersion version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string why_unsuited(CudaVersion version, const ToolkitNeeds& needs) {
  if (const CudaVersion oldest = oldest_cuda_for(needs.capability); version < oldest) {
    return fmt::format("is too old: {} needs {} or later",
                       oldest > oldest_cuda_for(0) ? "this GPU" : "autokernel",
                       describe_cuda(oldest));
  }
  // A driver loads the machine code of any toolkit up to its own major version.
  if (needs.driver != 0 && version / 1000 > needs.driver / 1000) {
    return fmt::format("is too new for the driver, which supports CUDA {}",
                       describe_cuda(needs.driver));
  }
  return "";
}

std::string toolkit_advice(const ToolkitNeeds& needs) {
  const bool takes_13 = needs.driver == 0 || needs.driver >= 13000;
  if (!takes_13 && !why_unsuited(12090, needs).empty()) return "Install driver 580 or later.";
  return fmt::format(
      "Run scripts/setup, or install CUDA Toolkit {0} and set CUDA_HOME to its folder, or run `pip "
      "install -U nvidia-cuda-nvrtc{1} nvidia-cuda-runtime{1} nvidia-cuda-cccl{1} nvidia-cuda-{2}` "
      "in an active Python environment.",
      takes_13 ? "13" : "12.9", takes_13 ? "" : "-cu12", takes_13 ? "crt" : "nvcc-cu12");
}

fs::path ToolkitFiles::builtins() const {
  return nvrtc.parent_path() / ("libnvrtc-builtins.so." + describe_cuda(version));
}

ToolkitFiles choose_toolkit(const std::vector<fs::path>& roots, const ToolkitNeeds& needs) {
  std::string refusal;
  for (const fs::path& root : roots) {
    for (const ToolkitFiles& files : toolkits_in(root)) {
      const std::string why = why_unsuited(files.version, needs);
      if (why.empty()) return files;
      if (!refusal.empty()) continue;
      refusal =
          fmt::format("NVRTC {} at {} {}", describe_cuda(files.version), files.nvrtc.string(), why);
    }
  }
  throw Error("{}. {}", refusal.empty() ? "NVRTC and the CUDA headers were not found" : refusal,
              toolkit_advice(needs));
}

ToolkitFiles toolkit_for(int capability) {
  try {
    return choose_toolkit(toolkit_roots(), {capability, driver_cuda_version()});
  } catch (const Error&) {
    // What is only compiled, or runs on the CPU device, never meets the driver.
    return choose_toolkit(toolkit_roots(), {capability});
  }
}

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
    for (const char* folder : {"lib64", "lib", kDebianLibraryFolder}) {
      for (const CudaVersion version : nvrtc_versions_in(library_root / folder)) {
        const fs::path nvrtc =
            library_root / folder / fmt::format("libnvrtc.so.{}", version / 1000);
        if (fs::exists(nvrtc, ignored)) found.push_back({nvrtc, headers_root / "include", version});
      }
    }
  };
  look(root, root);
  look(root / kCondaTargetFolder, root / kCondaTargetFolder);
  for (const std::string& python : names_in(root / "lib", "python3")) {
    for (const char* packages : {"site-packages/nvidia", "dist-packages/nvidia"}) {
      const fs::path wheels = root / "lib" / python / packages;
      look(wheels / "cu13", wheels / "cu13");
      look(wheels / "cuda_runtime", wheels / "cuda_nvrtc");  // CUDA 12 has a folder per wheel.
    }
  }
  return found;
}

std::vector<fs::path> ToolkitFiles::header_folders() const {
  // CUDA 13 moved libcu++ and CUB into cccl/, and CUDA 12 has a folder for each wheel.
  const fs::path wheels = include_folder.parent_path().parent_path();
  std::vector<fs::path> folders = {include_folder, include_folder / "cccl",
                                   wheels / "cuda_cccl/include", wheels / "cuda_nvcc/include"};
  std::erase_if(folders, [](const fs::path& folder) { return !fs::exists(folder); });
  for (fs::path& folder : folders) folder = fs::absolute(folder);
  return folders;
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
