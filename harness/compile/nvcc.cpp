#include <regex>

#include "autokernel/harness/compiler.hpp"
#include "autokernel/harness/confinement.hpp"
#include "autokernel/harness/cubin.hpp"
#include "autokernel/harness/toolkit_search.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

ProcessResult run_nvcc(std::vector<std::string> command, Seconds timeout = Seconds(3600)) {
  // It hands its own paths to a shell, so it is given only plain relative ones.
  std::vector<std::string> environment =
      environment_where([](std::string_view name) { return name != "TMPDIR"; });
  environment.emplace_back("TMPDIR=.");
  return run_process({.command = std::move(command),
                      .environment = std::move(environment),
                      .timeout = timeout,
                      .joins_our_group = true});
}

/// nvcc, the gcc that preprocesses for it, and the system that both run on.
std::vector<fs::path> what_nvcc_reads(const fs::path& nvcc) {
  std::vector<fs::path> paths = {"/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache"};
  for (const fs::path& program : {nvcc, find_tool("gcc").value_or(nvcc)}) {
    paths.push_back(fs::canonical(program).parent_path().parent_path());
  }
  return paths;
}

}  // namespace

std::string nvcc_version() {
  const std::optional<fs::path> nvcc = find_tool("nvcc");
  if (!nvcc) return "";
  std::string output;
  try {
    output = run_nvcc({*nvcc, "--version"}, Seconds(20)).output;
  } catch (const Error&) {
    return "";  // Everything else works without it.
  }
  std::smatch match;
  return std::regex_search(output, match, std::regex(R"(release (\d+\.\d+))")) ? match.str(1) : "";
}

CompileOutput compile_as_exported(const CompileInput& input, int capability) {
  const std::optional<fs::path> nvcc = find_tool("nvcc");
  if (!nvcc) throw Error("nvcc has gone. Check the toolkit with `autokernel doctor`.");
  const fs::path folder = fs::absolute(fs::temp_directory_path());
  fs::current_path(folder);
  for (const auto& [name, text] : input.files) write_file(folder / "source" / name, text);
  write_file(folder / "entry.cu", input.entry);
  confine_to_running(what_nvcc_reads(*nvcc), folder);

  // The flags of an export's CMakeLists.txt.
  const std::string gpu = fmt::format("{}{}", capability, capability >= 90 ? "a" : "");
  const ProcessResult result = run_nvcc(
      {*nvcc, "-std=c++20", "-O2", fmt::format("-gencode=arch=compute_{0},code=sm_{0}", gpu),
       "-Isource", "--cubin", "--keep", "entry.cu", "-o", "code.cubin"});
  CompileOutput output{.log = replace_all(result.errors + result.output, "source/", "")};
  if (!result.succeeded()) return output;
  output.binary = read_file("code.cubin");
  output.unreachable_globals = find_unreachable_globals(read_file("entry.ptx"));
  return output;
}

}  // namespace autokernel
