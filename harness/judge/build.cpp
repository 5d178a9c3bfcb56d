#include "autokernel/judge/build.hpp"

#include "autokernel/compile/confinement.hpp"
#include "autokernel/compile/cubin.hpp"
#include "autokernel/compile/disk_cache.hpp"
#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/spec/scored_shapes.hpp"
#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "autokernel/support/text.hpp"
#include "background.hpp"
#include "protocol.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kLogLimitBytes = 8 << 10;

/// Tells apart the files that an install or an upgrade has put at one path.
std::string file_identity(const fs::path& path) {
  std::error_code missing;
  return fmt::format("{} {} {}\n", fs::canonical(path, missing).string(),
                     fs::file_size(path, missing),
                     fs::last_write_time(path, missing).time_since_epoch().count());
}

/// All that decides what a job produces, beside the job itself.
std::string compiler_identity(Compiler compiler, int capability) {
  // It holds the flags, and the headers that stand in for the system's.
  static const std::string own = hash_tree(embedded_tree("harness/compile")) +
                                 embedded_file("include/autokernel/kernel/host_runtime.hpp");
  const ToolkitFiles toolkit = toolkit_for(compiler == Compiler::host ? 0 : capability);
  std::string identity = own + file_identity(toolkit.nvrtc);
  for (const fs::path& folder : toolkit.header_folders()) {
    identity += file_identity(folder / "cuda_bf16.h") + file_identity(folder / "cuda/std/version");
  }
  if (compiler == Compiler::nvrtc) return identity;
  // A program may be a script that starts another, so it is asked too.
  const bool is_host = compiler == Compiler::host;
  return identity + file_identity(find_tool(is_host ? "c++" : "nvcc").value_or("")) +
         (is_host ? host_compiler_version()
                  : nvcc_version() + file_identity(find_tool("gcc").value_or("")));
}

CompileOutput compile_in_worker(const CompileInput& input, Compiler compiler,
                                const Machine& machine, const JudgeOptions& options) {
  const job::Compile job{input, compiler, machine.capability};
  // With the limits in the key, a verdict is the same whether or not the cache has the build.
  const std::string key = write_line({job, options.compile_timeout, options.compile_memory_bytes,
                                      options.worker_command}) +
                          compiler_identity(compiler, machine.capability);
  const DiskCache cache = DiskCache::usual();
  if (std::optional<CompileOutput> cached = cache.find(key)) return *cached;

  // A worker that is confined or killed cannot clear its files away.
  const TemporaryFolder scratch;
  CompileOutput output = ask(job, options, {{"TMPDIR", scratch.path()}});
  // A failure may be the machine's, such as a full disk.
  if (!output.binary.empty()) cache.store(key, output);
  return output;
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

CompileInput kernel_input(const Target& target, const SourceTree& kernel) {
  CompileInput input{embedded_file("harness/compile/plan_entry.cu"), contract_headers(target)};
  input.files.insert(kernel.begin(), kernel.end());
  return input;
}

}  // namespace

KernelBuild build_kernel(const Target& target, const SourceTree& kernel, const Machine& machine,
                         const JudgeOptions& options, Compiler compiler) {
  const CompileInput input = kernel_input(target, kernel);
  KernelBuild build{.verdict = {.harness_hash = harness_hash()}};
  Verdict& verdict = build.verdict;
  try {
    check_directives(kernel);
    std::optional<Background<CompileOutput>> for_host;
    if (machine.is_cpu)
      for_host.emplace(options, std::bind_front(compile_in_worker, input, Compiler::host, machine));
    const CompileOutput for_gpu = compile_in_worker(input, compiler, machine, options);
    verdict.compiler_log = tidy_log(for_gpu.log);
    if (for_gpu.binary.empty()) {
      throw Rejection(Outcome::compile_error, "{}", first_error(for_gpu.log));
    }
    const CubinContents contents = read_cubin(for_gpu.binary);
    const ReadOnlyGlobals read_only = find_read_only_globals(for_gpu.ptx);
    verdict.code_hash = sha256(contents.code_hash + read_only.tables);
    inspect_cubin(contents, read_only);
    build.binaries = {.cubin = for_gpu.binary, .ptx = for_gpu.ptx};
    if (!machine.is_cpu) return build;

    const CompileOutput& host = for_host->get();
    if (host.binary.empty()) {
      verdict.compiler_log = tidy_log(host.log);
      throw Rejection(
          Outcome::compile_error,
          "The CPU device runs only portable CUDA: the common intrinsics, and no PTX but the "
          "wrappers of <autokernel/ptx/sm80.cuh>: {}",
          first_error(host.log));
    }
    build.binaries.host_library = host.binary;
  } catch (const Rejection& rejection) {
    verdict.outcome = rejection.outcome();
    verdict.reason = rejection.what();
  }
  return build;
}

std::string disassemble(const Target& target, const SourceTree& kernel, const Machine& machine,
                        const JudgeOptions& options) {
  const std::optional<fs::path> program = find_tool("nvdisasm");
  if (!program) {
    throw Error(
        "nvdisasm is not installed. It comes with the CUDA Toolkit, and with pip's "
        "nvidia-cuda-nvdisasm; put its folder on PATH.");
  }
  CompileInput input = kernel_input(target, kernel);
  input.has_line_info = true;
  const TemporaryFolder folder;
  const fs::path cubin = folder.path() / "kernel.cubin";
  write_file(cubin, compile_in_worker(input, Compiler::nvrtc, machine, options).binary);
  const ProcessResult result =
      run_process({.command = {*program, "--print-code", "--print-line-info-inline", cubin},
                   .timeout = options.compile_timeout,
                   .cancel = options.cancel});
  if (result.succeeded()) return result.output;
  throw Error("nvdisasm failed ({}). It must be as new as NVRTC. {}", how_it_ended(result),
              first_error(result.errors));
}

Binaries build_target(const Target& target, const Machine& machine, const JudgeOptions& options) {
  CompileInput input{embedded_file("harness/oracle/cuda/judge_entry.cu"), target_headers(target)};
  input.files.merge(operation_files(target));
  if (target.is_python()) input.entry += embedded_file("harness/oracle/cuda/redraw.cuh");
  if (options.self_test) input.entry += embedded_file("harness/measure/self_test/spoiler.cuh");
  input.is_never_run = machine.is_cpu;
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
  return {.cubin = options.self_test ? compile(false) : "", .host_library = compile(true)};
}

}  // namespace autokernel
