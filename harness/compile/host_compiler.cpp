#include <cstdlib>
#include <regex>

#include "autokernel/compile/compiler.hpp"
#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

ProcessResult run_host_compiler(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "c++");
  return run_process({.command = std::move(arguments),
                      .environment = environment_where([](std::string_view) { return true; }),
                      .joins_our_group = true});
}

/// C++ has no spelling for `extern __shared__ T name[];`, so it becomes a pointer.
std::string with_dynamic_shared_as_pointer(const std::string& source) {
  constexpr std::size_t kLongestDeclaration = 200;
  static const std::regex declaration(
      R"(extern\s+__shared__\s+(?:(?:__align__|alignas)\(\w+\)\s+)?([\w: ]+?)\s+(\w+)\s*\[\s*\])");
  std::string result;
  for (const std::string& line : split_lines(source)) {
    const bool may_declare =
        line.size() <= kLongestDeclaration && line.find("__shared__") != std::string::npos;
    result += may_declare
                  ? std::regex_replace(line, declaration,
                                       "$1* const $2 = ($1*)autokernel_host->dynamic_shared")
                  : line;
    result += '\n';
  }
  return result;
}

}  // namespace

CompileOutput compile_for_host(const CompileInput& input) {
  const TemporaryFolder folder;
  SourceTree files = input.files;
  files["autokernel/entry.cu"] = input.entry;
  files["autokernel/host_runtime.hpp"] =
      embedded_file("include/autokernel/kernel/host_runtime.hpp");
  files.merge(embedded_tree("harness/compile/host_include"));
  for (const char* name : {"cuda.h", "cuda_runtime.h", "cuda_runtime_api.h"})
    files.emplace(name, "");
  for (const auto& [name, text] : files) {
    write_file(folder.path() / name, with_dynamic_shared_as_pointer(text));
  }

  const std::string root = folder.path().string() + '/';
  std::vector<std::string> arguments = {
      "-std=c++20", "-O2", "-w", "-fno-strict-aliasing", "-fno-math-errno", "-fvisibility=hidden"};
  arguments.insert(arguments.end(),
                   {"-fPIC", "-shared", "-s", "-Wl,-z,defs", "-o", root + "library.so"});
  arguments.insert(arguments.end(), {"-I" + root, "-include", root + "autokernel/cuda_on_host.hpp",
                                     "-xc++", root + "autokernel/entry.cu"});
  // For libcu++, most of which is portable.
  for (const fs::path& headers : toolkit_for(0).header_folders()) {
    arguments.push_back("-idirafter" + headers.string());
  }
  const ProcessResult result = run_host_compiler(arguments);
  return {.binary = result.succeeded() ? read_file(root + "library.so") : "",
          .log = replace_all(result.errors, root, "")};
}

std::string host_compiler_version() {
  const std::vector<std::string> lines = split_lines(run_host_compiler({"--version"}).output);
  if (lines.empty()) throw Error("c++ does not run. Install g++, which --device cpu needs.");
  return single_line(lines.front());
}

}  // namespace autokernel
