#include "autokernel/spec/shipped.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

bool can_run(int family, const Machine& machine) {
  // From Hopper on, the fastest instructions exist on one generation only.
  constexpr int kFirstExclusiveFamily = 90;
  return family >= kFirstExclusiveFamily ? family == machine.capability
                                         : family <= machine.capability;
}

}  // namespace

int kernel_family(const std::string& name) {
  return name.starts_with("sm") ? static_cast<int>(std::strtol(name.c_str() + 2, nullptr, 10)) : 0;
}

std::string best_shipped_kernel(const Target& target, const Machine& machine) {
  std::string best = "naive";
  // Emulated tensor cores are slower than plain loops.
  if (machine.is_cpu) return best;
  for (const auto& [name, kernel] : target.kernels) {
    const int family = kernel_family(name);
    if (can_run(family, machine) && family > kernel_family(best)) best = name;
  }
  return best;
}

SourceTree find_kernel(const Target& target, const std::string& name_or_folder,
                       const Machine& machine) {
  const std::string best = best_shipped_kernel(target, machine);
  const std::string name = name_or_folder == "best" ? best : name_or_folder;
  if (target.kernels.contains(name)) {
    if (!can_run(kernel_family(name), machine)) {
      throw Error("the kernel {} cannot run on {}. Use {}.", name, machine.name, best);
    }
    return target.kernels.at(name);
  }
  if (std::error_code ignored; !fs::exists(name, ignored)) {
    std::string names = "best";
    for (const auto& [own_name, kernel] : target.kernels) names += ", " + own_name;
    throw Error("there is no kernel '{}'. Name a kernel's folder, or one of: {}.",
                single_line(name), names);
  }
  return read_kernel_folder(name);
}

std::vector<std::string> shipped_kernel_names(const std::string& target) {
  return embedded_subfolders("kernels/" + target);
}

}  // namespace autokernel
