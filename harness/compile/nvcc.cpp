#include <regex>

#include "autokernel/compile/compiler.hpp"
#include "autokernel/compile/confinement.hpp"
#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// nvcc finds its parts beside itself, so a link to it is followed. A link to ccache is not.
std::optional<fs::path> find_nvcc() {
  std::optional<fs::path> found = find_tool("nvcc");
  if (found && fs::canonical(*found).filename() == "nvcc") return fs::canonical(*found);
  return found;
}

ProcessResult run_nvcc(std::vector<std::string> command, Seconds timeout = Seconds(3600)) {
  std::vector<std::string> environment =
      environment_where([](std::string_view name) { return name != "TMPDIR" && name != "HOME"; });
  // It hands its paths to a shell, so they are plain relative ones. Its gcc may be ccache.
  environment.insert(environment.end(), {"TMPDIR=.", "HOME=.", "CCACHE_DISABLE=1"});
  return run_process({.command = std::move(command),
                      .environment = std::move(environment),
                      .timeout = timeout,
                      .joins_our_group = true});
}

std::string first_group(const std::string& text, const char* pattern) {
  std::smatch match;
  return std::regex_search(text, match, std::regex(pattern)) ? match.str(1) : "";
}

/// nvcc, the gcc that it calls, and the system that both run on.
std::vector<fs::path> what_nvcc_reads(const fs::path& nvcc) {
  std::vector<fs::path> prefixes;
  for (const fs::path& program : {nvcc, find_tool("gcc").value_or(nvcc)}) {
    prefixes.push_back(fs::canonical(program).parent_path().parent_path());
  }
  // What is on PATH may be a script that starts another.
  const std::string steps = run_nvcc({nvcc, "--dryrun", "-E", "entry.cu"}).errors;
  if (const std::string top = first_group(steps, " TOP=(/.*)"); !top.empty())
    prefixes.emplace_back(top);

  std::vector<fs::path> paths = {"/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache"};
  for (const fs::path& prefix : prefixes) {
    // Never all of it, since a prefix can be someone's home.
    for (const char* part : {"bin", "include", "lib", "lib64", "libexec", "nvvm", "targets",
                             "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"}) {
      paths.push_back(prefix / part);
    }
  }
  return paths;
}

}  // namespace

std::string Toolkit::why_no_nvcc() const {
  if (nvcc_version.empty()) return "nvcc was not found. Put it on PATH.";
  // The driver may be unable to load the code of another major version.
  if (std::stoi(nvcc_version) == std::stoi(nvrtc_version)) return "";
  return fmt::format("nvcc is {} and NVRTC {}. Put NVRTC's own nvcc first on PATH.", nvcc_version,
                     nvrtc_version);
}

std::string nvcc_version() {
  const std::optional<fs::path> nvcc = find_nvcc();
  if (!nvcc) return "";
  try {
    return first_group(run_nvcc({*nvcc, "--version"}, Seconds(20)).output, R"(release (\d+\.\d+))");
  } catch (const Error&) {
    return "";  // Everything else works without it.
  }
}

CompileOutput compile_with_nvcc(const CompileInput& input, int capability) {
  const std::optional<fs::path> nvcc = find_nvcc();
  if (!nvcc) throw Error("nvcc has gone. Check the toolkit with `autokernel doctor`.");
  const fs::path folder = fs::absolute(fs::temp_directory_path());
  fs::current_path(folder);
  for (const auto& [name, text] : input.files) write_file(folder / "source" / name, text);
  write_file(folder / "entry.cu", input.entry);
  confine_to_running(what_nvcc_reads(*nvcc), folder);

  // Device code calls such constexpr functions as std::numeric_limits has.
  const std::string gpu = fmt::format("{}{}", capability, capability >= 90 ? "a" : "");
  const ProcessResult result = run_nvcc({*nvcc, "-std=c++20", "-O2", "--expt-relaxed-constexpr",
                                         fmt::format("-gencode=arch=compute_{0},code=sm_{0}", gpu),
                                         "-Isource", "-cubin", "--keep", "entry.cu"});
  CompileOutput output{.log = replace_all(result.errors + result.output, "source/", "")};
  if (!result.succeeded()) return output;
  output.binary = read_file("entry.cubin");
  output.ptx = read_file("entry.ptx");
  return output;
}

}  // namespace autokernel
