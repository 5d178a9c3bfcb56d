#include <fmt/format.h>
#include <nvrtc.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "autokernel/backend/cuda_driver.hpp"
#include "autokernel/compile/compiler.hpp"
#include "autokernel/compile/confinement.hpp"
#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/shared_library.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// The C and C++ headers, as far as device code uses them. They have to be files: given to NVRTC
/// from memory, they would hide those of the same names that libcu++ 12.4 has in its own folders.
void write_standard_headers(const fs::path& folder) {
  SourceTree headers = embedded_tree("harness/compile/nvrtc_include");
  // NVRTC has built in all that device code can use of these.
  for (const char* name : {"assert.h", "cuda.h", "cuda_runtime_api.h", "stdio.h", "stdlib.h"})
    headers[name] = "#include <stddef.h>\n";
  for (const char* name :
       {"assert", "float", "limits", "stddef", "stdint", "stdio", "stdlib", "string"}) {
    headers[fmt::format("c{}", name)] = fmt::format("#include <{}.h>\n", name);
  }
  for (const char* name : {"array", "bit", "concepts", "functional", "limits", "numeric", "span",
                           "tuple", "type_traits", "utility"}) {
    headers[name] = fmt::format(
        "#include <cuda/std/{}>\nnamespace std {{ using namespace cuda::std; }}\n", name);
  }
  // Not write_file, which waits for the disk.
  for (const auto& [name, text] : headers) {
    if (!(std::ofstream(folder / name) << text << std::flush)) {
      throw Error("cannot write in {}. Free some space, or set TMPDIR.", folder.string());
    }
  }
}

/// Under NVRTC alone, some of the toolkit's headers make int64_t a `long long`. These copies make
/// it a `long`, as nvcc does, so that both compilers choose the same overloads.
SourceTree headers_with_long_int64(const std::vector<fs::path>& toolkit_folders) {
  // Each is the name that is included, then the file, in some version of the toolkit.
  constexpr std::pair<const char*, const char*> kHeadersThatDefineInt64[] = {
      {"cuda_pipeline_helpers.h", "cuda_pipeline_helpers.h"},
      {"cuda_awbarrier_helpers.h", "cuda_awbarrier_helpers.h"},
      {"cuda/std/cstdint", "cuda/std/cstdint"},
      {"cuda/std/__cuda/cstdint_prelude.h", "cuda/std/__cuda/cstdint_prelude.h"},
      {"__cuda/cstdint_prelude.h", "cuda/std/detail/libcxx/include/__cuda/cstdint_prelude.h"}};
  SourceTree headers;
  for (const auto& [name, file] : kHeadersThatDefineInt64) {
    for (const fs::path& folder : toolkit_folders) {
      if (!fs::exists(folder / file)) continue;
      std::string& header = headers[name] = "";
      for (const std::string& line : split_lines(read_file(folder / file))) {
        const bool names_int64 = line.find("int64_t") != std::string::npos;
        header += (names_int64 ? replace_all(line, "long long", "long") : line) + '\n';
      }
    }
  }
  return headers;
}

SharedLibrary open_nvrtc(const ToolkitFiles& toolkit) {
  SharedLibrary nvrtc(toolkit.nvrtc);
  // Its builtins are opened now, since by the time it compiles it can no longer open files.
  const std::string failure =
      nvrtc.is_open() ? SharedLibrary(toolkit.builtins()).failure() : nvrtc.failure();
  if (failure.empty()) return nvrtc;
  throw Error("NVRTC cannot be loaded ({}). {}", failure,
              toolkit_advice({.driver = driver_cuda_version()}));
}

void check_nvrtc(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return;
  throw Error("NVRTC failed with code {}. Install the CUDA Toolkit again.",
              static_cast<int>(result));
}

#define AK_NVRTC(function) nvrtc.need<decltype(&(function))>(#function)

/// Unset if NVRTC does not know an option. The program is freed with the worker.
std::optional<CompileOutput> run_nvrtc(const SharedLibrary& nvrtc, const CompileInput& input,
                                       const std::vector<std::string>& options) {
  std::vector<const char*> names, texts, words;
  for (const auto& [name, text] : input.files) {
    names.push_back(name.c_str());
    texts.push_back(text.c_str());
  }
  std::ranges::transform(options, std::back_inserter(words),
                         [](const auto& word) { return word.c_str(); });
  nvrtcProgram program = nullptr;
  check_nvrtc(AK_NVRTC(nvrtcCreateProgram)(&program, input.entry.c_str(), "entry.cu",
                                           static_cast<int>(names.size()), texts.data(),
                                           names.data()));
  const nvrtcResult result =
      AK_NVRTC(nvrtcCompileProgram)(program, static_cast<int>(words.size()), words.data());
  if (result == NVRTC_ERROR_INVALID_OPTION) return std::nullopt;

  const auto fetch = [program](auto get_size, auto get) {
    std::size_t size = 0;
    check_nvrtc(get_size(program, &size));
    std::string bytes(size, '\0');
    check_nvrtc(get(program, bytes.data()));
    return bytes;
  };
  CompileOutput output{.log =
                           fetch(AK_NVRTC(nvrtcGetProgramLogSize), AK_NVRTC(nvrtcGetProgramLog))};
  std::erase(output.log, '\0');
  if (result != NVRTC_SUCCESS) return output;
  output.binary = fetch(AK_NVRTC(nvrtcGetCUBINSize), AK_NVRTC(nvrtcGetCUBIN));
  output.ptx = fetch(AK_NVRTC(nvrtcGetPTXSize), AK_NVRTC(nvrtcGetPTX));
  std::erase(output.ptx, '\0');
  return output;
}

#undef AK_NVRTC

}  // namespace

Toolkit find_toolkit(int capability) {
  const ToolkitFiles toolkit =
      capability == 0 ? toolkit_for(0)
                      : choose_toolkit(toolkit_roots(), {capability, driver_cuda_version()});
  return {.nvrtc_version = describe_cuda(toolkit.version),
          .nvrtc_path = open_nvrtc(toolkit).path(),
          .include_folder = toolkit.include_folder,
          .confines_compiler = has_landlock(),
          .nvcc_version = nvcc_version()};
}

CompileOutput compile_for_gpu(CompileInput input, int capability) {
  const ToolkitFiles toolkit = toolkit_for(capability);
  const SharedLibrary nvrtc = open_nvrtc(toolkit);
  std::vector<fs::path> folders = toolkit.header_folders();
  input.files.merge(headers_with_long_int64(folders));
  // They come first, since a toolkit in /usr has the host's own beside it.
  const TemporaryFolder standard;
  write_standard_headers(standard.path());
  folders.insert(folders.begin(), fs::absolute(standard.path()));
  // The "a" targets have the instructions that only one generation has, such as wgmma.
  // -default-device is left out, since it accepts source that nvcc would refuse after an export.
  // Warning 47 is for the macros that libcu++ defines again, such as INT_MAX.
  std::vector<std::string> options = {
      fmt::format("-arch=sm_{}{}", capability, capability >= 90 ? "a" : ""), "-std=c++20",
      "--ptxas-options=-v", "--diag-suppress=47"};
  for (const fs::path& folder : folders) options.push_back("-I" + folder.string());
  if (input.has_line_info) options.emplace_back("-lineinfo");
  if (input.is_never_run && toolkit.version >= 12090) options.emplace_back("--Ofast-compile=max");
  // NVRTC's cache would start the driver, and a hit has no ptxas report.
  if (toolkit.version >= 12090) options.emplace_back("--no-cache");
  // A file's kernels are assembled side by side. NVVM's own splitting would change their code.
  if (toolkit.version >= 13000) options.emplace_back("--ptxas-options=--split-compile=8");

  // NVRTC looks for includes in the working folder too, where even a plain name could be a secret.
  fs::current_path(folders.front());
  confine_to_reading(folders);
  if (const auto output = run_nvrtc(nvrtc, input, options)) return *output;
  throw Error("NVRTC {} cannot compile for this GPU ({}). Install a CUDA Toolkit that supports it.",
              describe_cuda(toolkit.version), options.front());
}

}  // namespace autokernel
