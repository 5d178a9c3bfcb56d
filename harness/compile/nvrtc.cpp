#include <fmt/format.h>
#include <nvrtc.h>

#include <vector>

#include "autokernel/backend/cuda_driver.hpp"
#include "autokernel/compile/compiler.hpp"
#include "autokernel/compile/confinement.hpp"
#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/shared_library.hpp"
#include "nvrtc_headers.hpp"

namespace autokernel {
namespace {

class Nvrtc {
 public:
  explicit Nvrtc(const ToolkitFiles& toolkit)
      : library(toolkit.nvrtc), version(describe_cuda(toolkit.version)) {
    // Its builtins are opened now, since by the time it compiles it can no longer open files.
    const std::string failure =
        library.is_open() ? SharedLibrary(toolkit.builtins()).failure() : library.failure();
    if (!failure.empty()) {
      throw Error("NVRTC cannot be loaded ({}). {}", failure,
                  toolkit_advice({.driver = driver_cuda_version()}));
    }
  }

  template <typename Function, typename... Args>
  nvrtcResult call(const char* name, Args... args) const {
    return library.need<Function*>(name)(args...);
  }

  SharedLibrary library;
  std::string version;
};

#define AK_NVRTC(function, ...) nvrtc_.call<decltype(function)>(#function, __VA_ARGS__)

class Program {
 public:
  Program(const Nvrtc& nvrtc, const CompileInput& input) : nvrtc_(nvrtc) {
    std::vector<const char*> names;
    std::vector<const char*> texts;
    for (const auto& [name, text] : input.files) {
      names.push_back(name.c_str());
      texts.push_back(text.c_str());
    }
    check(AK_NVRTC(nvrtcCreateProgram, &program_, input.entry.c_str(), "entry.cu",
                   static_cast<int>(names.size()), texts.data(), names.data()));
  }
  ~Program() { destroy_(&program_); }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  CompileOutput compile(const std::vector<std::string>& options) const {
    std::vector<const char*> words;
    words.reserve(options.size());
    for (const std::string& option : options) words.push_back(option.c_str());
    const nvrtcResult result =
        AK_NVRTC(nvrtcCompileProgram, program_, static_cast<int>(words.size()), words.data());

    CompileOutput output;
    std::size_t bytes = 0;
    check(AK_NVRTC(nvrtcGetProgramLogSize, program_, &bytes));
    output.log.resize(bytes);
    check(AK_NVRTC(nvrtcGetProgramLog, program_, output.log.data()));
    std::erase(output.log, '\0');
    if (result == NVRTC_ERROR_INVALID_OPTION) {
      throw Error(
          "NVRTC {} cannot compile for this GPU ({}). Install a CUDA Toolkit that "
          "supports it.",
          nvrtc_.version, options.front());
    }
    if (result != NVRTC_SUCCESS) return output;
    check(AK_NVRTC(nvrtcGetCUBINSize, program_, &bytes));
    output.binary.resize(bytes);
    check(AK_NVRTC(nvrtcGetCUBIN, program_, output.binary.data()));
    check(AK_NVRTC(nvrtcGetPTXSize, program_, &bytes));
    output.ptx.resize(bytes);
    check(AK_NVRTC(nvrtcGetPTX, program_, output.ptx.data()));
    std::erase(output.ptx, '\0');
    return output;
  }

 private:
  static void check(nvrtcResult result) {
    if (result != NVRTC_SUCCESS) {
      throw Error("NVRTC failed with code {}. Install the CUDA Toolkit again.",
                  static_cast<int>(result));
    }
  }

  const Nvrtc& nvrtc_;
  decltype(&nvrtcDestroyProgram) destroy_ =
      nvrtc_.library.need<decltype(&nvrtcDestroyProgram)>("nvrtcDestroyProgram");
  nvrtcProgram program_ = nullptr;
};

#undef AK_NVRTC

}  // namespace

Toolkit find_toolkit(int capability) {
  const ToolkitFiles toolkit =
      capability == 0 ? toolkit_for(0)
                      : choose_toolkit(toolkit_roots(), {capability, driver_cuda_version()});
  const Nvrtc nvrtc(toolkit);
  return {.nvrtc_version = nvrtc.version,
          .nvrtc_path = nvrtc.library.path(),
          .include_folder = toolkit.include_folder,
          .confines_compiler = has_landlock(),
          .nvcc_version = nvcc_version()};
}

CompileOutput compile_for_gpu(CompileInput input, int capability) {
  const ToolkitFiles toolkit = toolkit_for(capability);
  const Nvrtc nvrtc(toolkit);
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
  // NVRTC's cache would start the driver, and a hit has no ptxas report.
  if (toolkit.version >= 12090) options.emplace_back("--no-cache");

  // NVRTC looks for includes in the working folder too, where even a plain name could be a secret.
  fs::current_path(folders.front());
  confine_to_reading(folders);
  return Program(nvrtc, input).compile(options);
}

}  // namespace autokernel
