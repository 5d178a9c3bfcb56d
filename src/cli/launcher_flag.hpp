#pragma once

#include <string>

#include "autokernel/judge/launcher.hpp"

namespace autokernel {

/// Splits the value of --launcher into words as a shell would, and gives it this process's
/// environment without the keys. `program` is autokernel's name as it was typed. Throws Error.
Launcher parse_launcher(const std::string& text, const std::string& program);

}  // namespace autokernel
