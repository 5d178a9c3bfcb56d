#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "autokernel/support/source_tree.hpp"

namespace autokernel {

enum class Compiler { nvrtc, nvcc, host };

struct CompileInput {
  std::string entry;           ///< The text that the compiler starts from.
  SourceTree files;            ///< What it can include, by the name it is included with.
  bool has_line_info = false;  ///< Whether NVRTC's cubin says where each instruction comes from.
  bool is_never_run = false;   ///< Whether only NVRTC's errors are wanted, so it need not optimise.
};

struct CompileOutput {
  std::string binary;  ///< Empty if compiling failed.
  std::string log;
  std::string ptx;  ///< Empty for the host.
};

void to_json(nlohmann::json& json, const CompileOutput& output);
void from_json(const nlohmann::json& json, CompileOutput& output);

inline constexpr const char* kPlanKernel = "autokernel_plan";

/// Compiled code. The CPU device runs `host_library`, and the cubin is still what is inspected.
struct Binaries {
  std::string cubin;
  std::string host_library;
  std::string ptx;  ///< What the cubin was assembled from.

  const std::string& runnable() const { return host_library.empty() ? cubin : host_library; }
};

struct Toolkit {
  std::string nvrtc_version;
  std::string nvrtc_path;
  std::string include_folder;
  bool confines_compiler = false;  ///< Whether this system has Landlock.
  std::string nvcc_version;        ///< Empty if there is none.

  /// Empty if nvcc will do for a second build.
  std::string why_no_nvcc() const;
};

/// Throws Error, naming what to install, unless a toolkit suits the driver and a card of this
/// capability. 0 is for no card.
Toolkit find_toolkit(int capability = 0);

/// A cubin from NVRTC. Leaves files in TMPDIR and confines this process for good, so only a worker
/// may call it.
CompileOutput compile_for_gpu(CompileInput input, int capability);

/// Such as "13.0". Empty if there is no nvcc.
std::string nvcc_version();

/// A cubin from nvcc, whose other schedule can bring out a race. It fills TMPDIR, which must
/// be its own, and confines this process for good.
CompileOutput compile_with_nvcc(const CompileInput& input, int capability);

/// A shared library for the CPU device, from the host's C++ compiler.
CompileOutput compile_for_host(const CompileInput& input);

/// Throws Error if there is no host compiler.
std::string host_compiler_version();

}  // namespace autokernel
