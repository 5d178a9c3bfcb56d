#pragma once

namespace autokernel {

/// Runs the command that the arguments name, prints any error, and returns the exit code.
int run_command_line(int argc, const char* const* argv);

}  // namespace autokernel
