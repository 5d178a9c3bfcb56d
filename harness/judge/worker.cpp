#include <fmt/format.h>
#include <sys/resource.h>

#include <cstdio>
#include <iostream>
#include <nlohmann/json.hpp>

#include "autokernel/backend/card_lock.hpp"
#include "autokernel/compile/compiler.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/measure/stages.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"
#include "worker_client.hpp"

namespace autokernel {
namespace {

void send(const char* key, const nlohmann::json& value) {
  fmt::print("{}\n", nlohmann::json{{key, value}}.dump(-1, ' ', false,
                                                       nlohmann::json::error_handler_t::replace));
  std::fflush(stdout);
}

void send_stage(const Stage& stage) {
  send("actor", stage.actor);
  send("stage", stage.words);
}

std::unique_ptr<Device> open_device(const nlohmann::json& job) {
  send_stage({"opening the device", Stage::Actor::machine});
  const DeviceId id{job.at("device")};
  if (id.is_cpu()) return open_cpu();
  return open_gpu(id.index, job.at("job") == "profile" ? Inputs::writable : Inputs::read_only);
}

/// Checks may share a card, and a timing or profile has it alone. The CPU device's clock ignores
/// neighbours.
void wait_for_turn_on_card(const nlohmann::json& job) {
  const DeviceId id{job.at("device")};
  if (id.is_cpu()) return;
  if (const std::optional<fs::path> path = card_lock_path(id.index)) {
    const bool is_alone = job.at("job") == "profile" || job.at("runs").get<int>() > 0;
    lock_card(*path, is_alone, [] {
      send_stage({"waiting for another worker to leave the GPU", Stage::Actor::machine});
    });
  }
}

CompileOutput compile_with(Compiler compiler, const CompileInput& input, int capability) {
  if (compiler == Compiler::host) return compile_for_host(input);
  if (compiler == Compiler::nvcc) return compile_as_exported(input, capability);
  return compile_for_gpu(input, capability);
}

nlohmann::json compile_job(const nlohmann::json& job) {
  send_stage({"compiling", Stage::Actor::compiler});
  const auto memory_bytes = job.at("memory_bytes").get<rlim_t>();
  const rlimit memory{memory_bytes, memory_bytes};
  setrlimit(RLIMIT_AS, &memory);
  const CompileInput input{job.at("entry"), job.at("files")};
  const CompileOutput output = compile_with(job.at("compiler"), input, job.at("capability"));
  return {{"binary", encode_base64(output.binary)}, {"log", output.log}, {"ptx", output.ptx}};
}

Binaries decode_binaries(const nlohmann::json& json) {
  return {decode_base64(json.at("cubin").get<std::string>()),
          decode_base64(json.at("host_library").get<std::string>()), json.at("ptx")};
}

nlohmann::json measure_job(const nlohmann::json& job, const TargetKernels& target_kernels) {
  const auto seed = job.at("seed").get<std::uint64_t>();
  const int runs = job.at("runs");
  nlohmann::json result = {{"runs", nlohmann::json::array()}};
  // Each run loads the kernels anew, since where code lies can bias its time.
  for (int run = 0; run < std::max(runs, 1); ++run) {
    send_stage("loading the kernel");
    const LoadedKernel candidate(target_kernels, decode_binaries(job.at("candidate")));
    std::optional<LoadedKernel> parent;
    if (job.contains("parent")) parent.emplace(target_kernels, decode_binaries(job["parent"]));
    const CheckJob check{.kernel = &candidate,
                         .seed = derive_seed(seed, "check"),
                         .listed_sizes = job.at("listed_sizes"),
                         .whole_domain = job.at("whole_domain"),
                         .failing_cases = job.at("failing_cases"),
                         .on_case = [](const std::string& line) { send("case", line); }};
    if (check.listed_sizes || check.whole_domain) {
      result["worst_error"] = check_kernel(target_kernels, check, send_stage);
    }
    if (runs == 0) break;
    const TimingJob timing{.candidate = &candidate,
                           .parent = parent ? &*parent : nullptr,
                           .seed = derive_seed(seed, fmt::format("time {}", run)),
                           .sustained = job.at("sustained"),
                           .times_same_work = job.at("times_same_work")};
    TimedRun timed = time_kernels(target_kernels, timing, send_stage);
    if (parent) timed.speedup = overall_speedup(timed.sizes);
    result["runs"].push_back(timed);
  }
  return result;
}

nlohmann::json job_on_device(const nlohmann::json& job) {
  wait_for_turn_on_card(job);
  const std::unique_ptr<Device> device = open_device(job);
  const Target target = parse_target(job.at("target_files"), job.at("parameters"));
  const TargetKernels target_kernels(*device, target, decode_binaries(job.at("target")).runnable());
  device->finish();
  if (job.at("job") == "measure") return measure_job(job, target_kernels);
  const LoadedKernel kernel(target_kernels, decode_binaries(job.at("candidate")));
  return call_for_profiler(target_kernels, kernel, job.at("sizes"), send_stage);
}

nlohmann::json do_job(const nlohmann::json& job) {
  if (job.at("harness_hash") != harness_hash()) {
    throw Error("the worker is another build of autokernel. Use the same build on both sides.");
  }
  const std::string kind = job.at("job");
  if (kind == "toolkit") return find_toolkit(job.at("capability"));
  if (kind == "machine") {
    Machine machine = open_device(job)->machine();
    if (machine.is_cpu) machine.driver = host_compiler_version();
    return machine;
  }
  if (kind == "compile") return compile_job(job);
  return job_on_device(job);
}

}  // namespace

int run_worker() {
  // Crashing is part of the job.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  try {
    send("result", do_job(nlohmann::json::parse(std::cin)));
  } catch (const Rejection& rejection) {
    send("rejection", {{"outcome", to_string(rejection.outcome())}, {"reason", rejection.what()}});
  } catch (const std::exception& error) {
    send("error", error.what());
    return 2;
  }
  return 0;
}

}  // namespace autokernel
