#pragma once

#include <string>

#include "autokernel/harness/judge.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel {

enum class Compiler { nvrtc, nvcc, host };

struct CompileInput {
  std::string entry;  ///< The text that the compiler starts from.
  SourceTree files;   ///< What it can include, by the name it is included with.
};

struct CompileOutput {
  std::string binary;  ///< Empty if compiling failed.
  std::string log;
  std::string ptx;  ///< Empty for the host.
};

/// Throws Error, naming what to install, if NVRTC or the CUDA headers are missing.
Toolkit find_toolkit();

/// A cubin from NVRTC. Confines this process for good, so only a worker may call it.
CompileOutput compile_for_gpu(const CompileInput& input, int capability);

/// Such as "13.0". Empty if there is no nvcc.
std::string nvcc_version();

/// A cubin from nvcc, with the machine code that an export would have. It fills TMPDIR, which must
/// be its own, and confines this process for good.
CompileOutput compile_as_exported(const CompileInput& input, int capability);

/// A shared library for the CPU device, from the host's C++ compiler.
CompileOutput compile_for_host(const CompileInput& input);

/// Throws Error if there is no host compiler.
std::string host_compiler_version();

}  // namespace autokernel
