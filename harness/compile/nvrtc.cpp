#include <fmt/format.h>
#include <nvrtc.h>

#include <vector>

#include "autokernel/harness/compiler.hpp"
#include "autokernel/harness/confinement.hpp"
#include "autokernel/harness/shared_library.hpp"
#include "autokernel/harness/toolkit_search.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

class Nvrtc {
 public:
  Nvrtc() {
    std::string failure;
    for (const fs::path& root : toolkit_roots()) {
      for (const ToolkitFiles& files : toolkits_in(root)) {
        include_folder = files.include_folder;
        failure = open_libraries(files.nvrtc);
        if (failure.empty()) return;
      }
    }
    if (!failure.empty()) throw Error("NVRTC cannot be loaded ({}). {}", failure, kToolkitAdvice);
    throw Error("NVRTC and the CUDA headers were not found. {}", kToolkitAdvice);
  }

  template <typename Function, typename... Args>
  nvrtcResult call(const char* name, Args... args) const {
    return library.need<Function*>(name)(args...);
  }

  SharedLibrary library;
  fs::path include_folder;
  int major = 0;
  int minor = 0;

 private:
  /// The loader's complaint, or nothing.
  std::string open_libraries(const fs::path& path) {
    library = SharedLibrary(path);
    if (!library.is_open()) return library.failure();
    call<decltype(nvrtcVersion)>("nvrtcVersion", &major, &minor);
    // NVRTC opens this by name as it compiles, when it can no longer open files.
    const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.{}", major, minor);
    return SharedLibrary(path.parent_path() / builtins).failure();
  }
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
          "NVRTC {}.{} cannot compile for this GPU ({}). Install a CUDA Toolkit that "
          "supports it.",
          nvrtc_.major, nvrtc_.minor, options.front());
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
      throw Error("NVRTC failed with code {}. {}", static_cast<int>(result), kToolkitAdvice);
    }
  }

  const Nvrtc& nvrtc_;
  decltype(&nvrtcDestroyProgram) destroy_ =
      nvrtc_.library.need<decltype(&nvrtcDestroyProgram)>("nvrtcDestroyProgram");
  nvrtcProgram program_ = nullptr;
};

#undef AK_NVRTC

}  // namespace

Toolkit find_toolkit() {
  const Nvrtc nvrtc;
  return {.nvrtc_version = fmt::format("{}.{}", nvrtc.major, nvrtc.minor),
          .nvrtc_path = nvrtc.library.path(),
          .include_folder = nvrtc.include_folder,
          .confines_compiler = has_landlock(),
          .nvcc_version = nvcc_version()};
}

CompileOutput compile_for_gpu(const CompileInput& input, int capability) {
  const Nvrtc nvrtc;
  const std::string includes = fs::absolute(nvrtc.include_folder);
  // The "a" targets have the instructions that only one generation has, such as wgmma.
  // -default-device is left out, since it accepts source that nvcc would refuse after an export.
  std::vector<std::string> options = {
      fmt::format("-arch=sm_{}{}", capability, capability >= 90 ? "a" : ""), "-std=c++20",
      "--ptxas-options=-v", "-I" + includes, "-I" + includes + "/cccl"};
  // NVRTC's cache would start the driver, and a hit has no ptxas report.
  if (nvrtc.major * 100 + nvrtc.minor >= 1209) options.emplace_back("--no-cache");

  // NVRTC looks for includes in the working folder too, where even a plain name could be a secret.
  fs::current_path(includes);
  confine_to_reading(includes);
  return Program(nvrtc, input).compile(options);
}

}  // namespace autokernel
