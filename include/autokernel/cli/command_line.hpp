#pragma once

#include "autokernel/judge/judge.hpp"
#include "autokernel/model/provider.hpp"

namespace autokernel {

/// Runs the command that the arguments name, prints any error, and returns the exit code. Only
/// tests give `run` and `try` another judge, or less patience.
int run_command_line(int argc, const char* const* argv, JudgeFactory judge_factory = make_judge,
                     const Patience& patience = {});

}  // namespace autokernel
