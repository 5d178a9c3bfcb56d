#include "autokernel/harness/build.hpp"

#include <future>
#include <nlohmann/json.hpp>

#include "autokernel/harness/compiler.hpp"
#include "autokernel/harness/confinement.hpp"
#include "autokernel/harness/rejection.hpp"
#include "autokernel/harness/self_test.hpp"
#include "autokernel/harness/worker_client.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kLogLimitBytes = 8 << 10;

CompileOutput compile_in_worker(const CompileInput& input, Compiler compiler,
                                const Machine& machine, const JudgeOptions& options) {
  // A compiler that is a program works in files, which a worker that is killed cannot clear away.
  std::optional<TemporaryFolder> scratch;
  Variables variables;
  if (compiler != Compiler::nvrtc) variables["TMPDIR"] = scratch.emplace().path();
  const nlohmann::json result = run_job({{"job", "compile"},
                                         {"entry", input.entry},
                                         {"files", input.files},
                                         {"compiler", compiler},
                                         {"capability", machine.capability},
                                         {"memory_bytes", options.compile_memory_bytes}},
                                        options, options.compile_timeout, variables);
  return {decode_base64(result.at("binary").get<std::string>()), result.at("log"),
          result.at("ptx")};
}

/// Drops what says nothing about the kernel, or differs from one compilation to the next.
std::string tidy_log(const std::string& log) {
  std::string kept;
  bool is_about_plan = false;
  for (const std::string& line : split_lines(log)) {
    const auto has = [&line](std::string_view text) {
      return line.find(text) != std::string::npos;
    };
    if (has("Compiling entry function")) is_about_plan = has(kPlanKernel);
    const bool is_noise = trim(line).empty() || has("Compile time =") || has(" bytes gmem") ||
                          has("Function properties for");
    if (!is_noise && (!is_about_plan || has("error"))) kept += line + '\n';
  }
  return shorten(printable(kept), kLogLimitBytes);
}

std::string first_error(const std::string& log) {
  for (const std::string& line : split_lines(log)) {
    if (line.find("error") != std::string::npos) return shorten(single_line(line), 300);
  }
  return shorten(single_line(log), 300);
}

KernelBuild build_with(Compiler compiler, const Target& target, const SourceTree& kernel,
                       const Machine& machine, const JudgeOptions& options) {
  CompileInput input{embedded_file("harness/device/plan_entry.cu"), contract_headers(target)};
  input.files.insert(kernel.begin(), kernel.end());
  KernelBuild build{.verdict = {.harness_hash = harness_hash()}};
  Verdict& verdict = build.verdict;
  try {
    check_directives(kernel);
    std::future<CompileOutput> for_host;
    if (machine.is_cpu) {
      for_host = std::async(std::launch::async, [&] {
        JudgeOptions quiet = options;
        quiet.on_stage = nullptr;
        return compile_in_worker(input, Compiler::host, machine, quiet);
      });
    }
    const CompileOutput for_gpu = compile_in_worker(input, compiler, machine, options);
    verdict.compiler_log = tidy_log(for_gpu.log);
    if (for_gpu.binary.empty()) {
      throw Rejection(Outcome::compile_error, "{}", first_error(for_gpu.log));
    }
    const CubinContents contents = read_cubin(for_gpu.binary);
    verdict.code_hash = contents.code_hash;
    inspect_cubin(contents, find_unreachable_globals(for_gpu.ptx));
    build.binaries = {.cubin = for_gpu.binary, .ptx = for_gpu.ptx};
    if (!machine.is_cpu) return build;

    const CompileOutput host = for_host.get();
    if (host.binary.empty()) {
      verdict.compiler_log = tidy_log(host.log);
      throw Rejection(
          Outcome::compile_error,
          "The CPU device runs only portable CUDA, with no PTX and only the common intrinsics: {}",
          first_error(host.log));
    }
    build.binaries.host_library = host.binary;
  } catch (const Rejection& rejection) {
    verdict.outcome = rejection.outcome();
    verdict.reason = rejection.what();
  }
  return build;
}

}  // namespace

KernelBuild build_kernel(const Target& target, const SourceTree& kernel, const Machine& machine,
                         const JudgeOptions& options) {
  return build_with(Compiler::nvrtc, target, kernel, machine, options);
}

KernelBuild build_as_exported(const Target& target, const SourceTree& kernel,
                              const Machine& machine, const JudgeOptions& options) {
  return build_with(Compiler::nvcc, target, kernel, machine, options);
}

Binaries build_target(const Target& target, const Machine& machine, const JudgeOptions& options) {
  CompileInput input{embedded_file("harness/device/judge_entry.cu"), target_headers(target)};
  input.files.insert(target.files.begin(), target.files.end());
  // The limit on candidates may be tight, and says nothing about the target.
  const JudgeOptions patient{.worker_command = options.worker_command, .cancel = options.cancel};
  const auto compile = [&](bool for_host) {
    CompileOutput output;
    try {
      output =
          compile_in_worker(input, for_host ? Compiler::host : Compiler::nvrtc, machine, patient);
    } catch (const Rejection& rejection) {
      output.log = rejection.what();
    }
    if (!output.binary.empty()) return output.binary;
    throw Error(
        "the target {} does not compile{}. Mend what the log names; if it is a built-in target, "
        "check the toolkit with `autokernel doctor`.\n{}",
        target.name, machine.is_cpu && !for_host ? " for a GPU" : "", tidy_log(output.log));
  };
  if (!machine.is_cpu) return {.cubin = compile(false)};
  // The host's compiler accepts much that NVRTC does not, and a rehearsal should find that out.
  return {.cubin = is_under_self_test(target) ? compile(false) : "", .host_library = compile(true)};
}

}  // namespace autokernel
