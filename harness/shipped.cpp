#include "autokernel/harness/shipped.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// 80 for "sm80", and 0 for a portable kernel.
int family_of(const std::string& name) {
  return name.starts_with("sm") ? std::atoi(name.c_str() + 2) : 0;
}

bool can_run(int family, const Machine& machine) {
  // From Hopper on, the fastest instructions exist on one generation only.
  constexpr int kFirstExclusiveFamily = 90;
  if (machine.is_cpu) return family == 0;
  return family >= kFirstExclusiveFamily ? family == machine.capability
                                         : family <= machine.capability;
}

}  // namespace

std::vector<std::string> shipped_kernel_names(const std::string& target) {
  return embedded_subfolders("kernels/" + target);
}

std::string best_shipped_kernel(const std::string& target, const Machine& machine) {
  std::string best = "naive";
  for (const std::string& name : shipped_kernel_names(target)) {
    if (can_run(family_of(name), machine) && family_of(name) > family_of(best)) best = name;
  }
  return best;
}

SourceTree find_kernel(const std::string& target, const std::string& name_or_folder,
                       const Machine& machine) {
  const std::string best = best_shipped_kernel(target, machine);
  const std::string name = name_or_folder == "best" ? best : name_or_folder;
  const std::vector<std::string> names = shipped_kernel_names(target);
  if (std::find(names.begin(), names.end(), name) != names.end()) {
    if (!can_run(family_of(name), machine)) {
      throw Error("the kernel {} cannot run on {}. Use {}.", name, machine.name, best);
    }
    return embedded_tree(fmt::format("kernels/{}/{}", target, name));
  }
  if (std::error_code ignored; !fs::exists(name, ignored)) {
    throw Error("there is no kernel '{}'. Name a kernel's folder, or one of: best, {}.",
                single_line(name), fmt::join(names, ", "));
  }
  return read_kernel_folder(name);
}

}  // namespace autokernel
