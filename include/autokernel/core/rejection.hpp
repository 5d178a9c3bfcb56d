#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "autokernel/core/verdict.hpp"

namespace autokernel {

/// Ends the judging of a kernel. It never leaves the harness, which turns it into a verdict.
class Rejection : public std::runtime_error {
 public:
  template <typename... Args>
  Rejection(Outcome outcome, fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)), outcome_(outcome) {}

  Outcome outcome() const { return outcome_; }

  std::string failing_case;                  ///< See Verdict.
  std::vector<std::string> failed_families;  ///< Ids of the input families over their tolerance.

 private:
  Outcome outcome_;
};

}  // namespace autokernel
