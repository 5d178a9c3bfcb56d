#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace autokernel {

/// Bad usage or a broken environment (exit code 2). The message names the cause and the fix.
/// A candidate's failure is never an exception: it is a verdict.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace autokernel
