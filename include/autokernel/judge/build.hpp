#pragma once

#include "autokernel/judge/judge.hpp"

// Source to binaries, through workers.
namespace autokernel {

struct KernelBuild {
  Binaries binaries;
  /// `passed`, with the log and the code's hash, or why there are no binaries.
  Verdict verdict;
};

/// Compiles and inspects a kernel, for the CPU device too if `machine` is that.
KernelBuild build_kernel(const Target& target, const SourceTree& kernel, const Machine& machine,
                         const JudgeOptions& options, Compiler compiler = Compiler::nvrtc);

/// nvdisasm's listing, with source lines, of a kernel that builds. Throws Error or Rejection.
std::string disassemble(const Target& target, const SourceTree& kernel, const Machine& machine,
                        const JudgeOptions& options);

/// Compiles the target's own device code. Throws Error.
Binaries build_target(const Target& target, const Machine& machine, const JudgeOptions& options);

}  // namespace autokernel
