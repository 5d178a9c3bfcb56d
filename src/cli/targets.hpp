#pragma once

#include <string>

#include "autokernel/judge/judge.hpp"

namespace autokernel {

/// The self-test, with the kernel that `kernel` names. Throws Error if the target does not compile.
Verdict test_target(const Target& target, const std::string& kernel, JudgeOptions options);

std::string describe_self_test(const Target& target, const Verdict& verdict);

}  // namespace autokernel
