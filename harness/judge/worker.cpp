// The worker's side of protocol.hpp.
#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <thread>
#include <utility>

#include "autokernel/backend/card_lock.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/measure/self_test.hpp"
#include "autokernel/measure/stages.hpp"
#include "autokernel/oracle/python_process.hpp"
#include "peers.hpp"
#include "protocol.hpp"
#include "study.hpp"

namespace autokernel {
namespace {

/// Any thread may call this, since stdio writes a string whole.
void send(const char* key, const nlohmann::json& value) {
  const std::string line = fmt::format("{}{}", kMessageMark, write_line({{key, value}}));
  if (std::fputs(line.c_str(), stdout) < 0 || std::fflush(stdout) != 0) request_stop();
}

void send_stage(const Stage& stage) {
  send("stage", stage);
}

struct OpenTarget {
  std::unique_ptr<Device> device;
  std::unique_ptr<TargetKernels> kernels;
  bool is_alone = false;
};

/// PyTorch's reference may take eighty times the scored tensors, at a hidden size and in float64.
bool needs_much_memory(const TargetKernels& target) {
  constexpr double kLargestShare = 1.0 / 256;
  const Machine& machine = target.device().machine();
  return std::ranges::any_of(target.target().sizes(machine.is_cpu).scored, [&](const auto& size) {
    return target.public_case(size).described.description.bytes >
           kLargestShare * static_cast<double>(machine.memory_bytes);
  });
}

class Server {
 public:
  Server(const Request& request, JudgeFactory factory) : request_(request), factory_(factory) {
    options_.on_stage = send_stage;
  }

  /// Unset if the request is for none of these.
  template <typename Job, typename... Others>
  std::optional<nlohmann::json> answer() const {
    if (request_.kind == Job::kKind) {
      return nlohmann::json(typename Job::Answer{handle(request_.job.get<Job>())});
    }
    if constexpr (sizeof...(Others) > 0) return answer<Others...>();
    return std::nullopt;
  }

  nlohmann::json pass_on() const { return ask_here({request_.kind, request_.job, options_}); }

 private:
  Toolkit handle(const job::FindToolkit& job) const { return find_toolkit(job.capability); }

  Machine handle(const job::Probe& job) const {
    Machine machine = open_device(Inputs::read_only)->machine();
    if (machine.is_cpu) machine.driver = host_compiler_version();
    if (job.needs_toolkit) {
      machine.nvrtc = find_toolkit(machine.is_cpu ? 0 : machine.capability).nvrtc_version;
    }
    machine.harness_hash = harness_hash();
    return machine;
  }

  CompileOutput handle(const job::Compile& job) const {
    send_stage({"compiling", Culprit::compiler});
    const rlimit memory{options_.compile_memory_bytes, options_.compile_memory_bytes};
    setrlimit(RLIMIT_AS, &memory);
    if (job.compiler == Compiler::host) return compile_for_host(job.input);
    if (job.compiler == Compiler::nvcc) return compile_with_nvcc(job.input, job.capability);
    return compile_for_gpu(job.input, job.capability);
  }

  job::WholeVerdict handle(const job::Measure& job) const {
    // PyTorch's checks leave the card mostly idle, so they share it even before a timing.
    const bool starts_alone = job.runs > 0 && !job.target.spec.is_python();
    OpenTarget opened = open_target(job.target.spec, job.target, starts_alone, Inputs::read_only);
    const TargetKernels& target = *opened.kernels;
    Verdict measured;
    // Each run loads the kernels anew, since where code lies can bias its time.
    for (int run = 0; run < std::max(job.runs, 1); ++run) {
      send_stage("loading the kernel");
      const LoadedKernel candidate(target, job.candidate);
      std::optional<LoadedKernel> parent;
      if (job.parent) parent.emplace(target, *job.parent);
      const CheckJob check{.kernel = &candidate,
                           .seed = derive_seed(job.seed, "check"),
                           .listed_sizes = job.listed_sizes,
                           .whole_domain = job.whole_domain,
                           .failing_cases = job.failing_cases,
                           .on_case = [](const std::string& line) { send("case", line); }};
      if (options_.self_test) self_test(target, candidate, check.seed, send_stage);
      if (check.listed_sizes || check.whole_domain) {
        measured.worst_error = check_kernel(target, check, send_stage);
        target.oracle().note_coverage(measured);
      }
      if (job.runs == 0) break;
      if (!std::exchange(opened.is_alone, true)) wait_for_card(true);
      const TimingJob timing{.candidate = &candidate,
                             .parent = parent ? &*parent : nullptr,
                             .seed = derive_seed(job.seed, fmt::format("time {}", run)),
                             .sustained = job.sustained,
                             .times_same_work = job.times_same_work,
                             .is_settled = is_settled_without_gain};
      TimedRun& timed = measured.runs.emplace_back(time_kernels(target, timing, send_stage));
      if (parent) timed.speedup = overall_speedup(timed.sizes);
    }
    return {measured};
  }

  SourceTree handle(const job::ImportPython& job) const {
    const auto& [source, python, settings, shapes, budget] = job.request;
    send_stage({"reading " + source.source, Culprit::machine});
    return PythonProcess(python, "autokernel_torch.importer", {})
        .ask({{"name", source.name},
              {"source", source.source},
              {"entry", source.entry},
              {"files", source.files},
              {"source_hash", source.hash()},
              {"settings", settings},
              {"shapes", shapes},
              {"budget", budget}})
        .at("files");
  }

  double handle(const job::TestReference& job) const {
    const OpenTarget opened = open_target(job.target.spec, job.target, false, Inputs::read_only);
    return test_reference(*opened.kernels, job.seed, send_stage);
  }

  Profile handle(const job::CallForProfiler& job) const {
    const OpenTarget opened = open_target(job.target.spec, job.target, true, Inputs::writable);
    const TargetKernels& target = *opened.kernels;
    return call_for_profiler(target, LoadedKernel(target, job.kernel), job.sizes, send_stage);
  }

  Study handle(const job::Observe& job) const {
    const Target spec = public_part(job.target.spec, job.sizes);
    const OpenTarget opened =
        open_target(spec, job.target, job.kind != Question::Kind::check, Inputs::read_only);
    return carry_out(job, *opened.kernels, send_stage);
  }

  std::string handle(const job::RunPython& job) const {
    send_stage({"starting PyTorch", Culprit::machine});
    PythonProcess python(job.python, job.module, job.files);
    auto request = nlohmann::json::parse(job.request);
    request["device"] = torch_device(options_.device);
    for (bool is_first = true;; is_first = false) {
      const nlohmann::json answer = python.ask(request);
      if (answer.contains("result")) return write_line(answer["result"]);
      if (is_first) wait_for_card(true);
      send_stage({answer.at("stage").get<std::string>(), Culprit::machine});
    }
  }

  PeerTimes handle(const job::TimePeers& job) const {
    return measure_peers(
        job.target, options_.device, job.limit, [this] { wait_for_card(true); }, send_stage);
  }

  Machine handle(const job::Open& job) const { return open(job)->machine(); }

  Verdict handle(const job::Check& job) const {
    return open(job.judge)->check(job.kernel, job.seed);
  }

  Verdict handle(const job::Bench& job) const {
    return open(job.judge)->bench(job.kernel, job.seed, job.sustained);
  }

  Verdict handle(const job::Compare& job) const {
    return open(job.judge)->compare(job.kernel, job.parent, job.seed, job.judged_code);
  }

  Profile handle(const job::TakeProfile& job) const {
    return open(job.judge)->profile(job.kernel, job.sizes);
  }

  Inspection handle(const job::Inspect& job) const {
    return open(job.judge)->inspect(job.kernel, job.disassembles);
  }

  Study handle(const job::TakeStudy& job) const {
    return open(job.judge)->study(job.question, job.seed);
  }

  PeerTimes handle(const job::TakePeerTimes& job) const {
    return open(job.judge)->time_peers(job.limit);
  }

  Verdict handle(const job::TimeRepeatedly& job) const {
    return time_repeatedly(job.judge.target, job.kernel, job.parent, job.runs, job.seed, options_);
  }

  Verdict handle(const job::CompileOnly& job) const {
    return compile_only(job.target, job.kernel, job.capability, options_);
  }

  /// Checks may share a card. The CPU device's clock ignores neighbours.
  void wait_for_card(bool alone) const {
    if (options_.device.is_cpu()) return;
    if (const std::optional<fs::path> path = card_lock_path(options_.device.index)) {
      lock_card(*path, alone, [] {
        send_stage({"waiting for another worker to leave the GPU", Culprit::machine});
      });
    }
  }

  std::unique_ptr<Device> open_device(Inputs inputs) const {
    send_stage({"opening the device", Culprit::machine});
    return options_.device.is_cpu() ? open_cpu() : open_gpu(options_.device.index, inputs);
  }

  OpenTarget open_target(const Target& spec, const job::BuiltTarget& built, bool alone,
                         Inputs inputs) const {
    if (spec.is_python()) send_stage({"starting PyTorch", Culprit::machine});
    std::unique_ptr<PythonProcess> reference = start_reference(spec);
    wait_for_card(alone);
    OpenTarget opened{open_device(inputs)};
    opened.kernels = std::make_unique<TargetKernels>(
        *opened.device, spec, built.binaries.runnable(), std::move(reference));
    opened.device->finish();
    opened.is_alone = alone || (spec.is_python() && needs_much_memory(*opened.kernels));
    if (opened.is_alone && !alone) wait_for_card(true);
    return opened;
  }

  std::unique_ptr<Judge> open(const job::Open& job) const try {
    std::unique_ptr<Judge> judge = factory_(job.target, options_);
    if (job.machine) require_alike(*job.machine, judge->machine());
    judge->always_check(job.failing_cases);
    return judge;
  } catch (const Error& error) {
    throw Unreachable("{}", error.what());
  }

  const Request& request_;
  JudgeFactory factory_;
  JudgeOptions options_ = request_.options;
};

/// Sends the result of `work`, or its failure. Returns the exit code.
int conclude(const std::function<nlohmann::json()>& work) {
  Failure failure;
  try {
    send("result", work());
    return 0;
  } catch (const Rejection& rejection) {
    failure = {Culprit::candidate, rejection.what(), rejection.outcome()};
  } catch (const RivalFailure& rival) {
    failure = {Culprit::rival, rival.verdict.reason, rival.verdict.outcome,
               rival.verdict.failing_case};
  } catch (const Unreachable& error) {
    failure = {Culprit::link, error.what()};
  } catch (const std::exception& error) {
    failure = {Culprit::machine, stop_requested() ? "the worker was told to stop." : error.what()};
  }
  send("failure", failure);
  return failure.culprit == Culprit::candidate ? 0 : 2;
}

Request read_request() {
  if (isatty(STDIN_FILENO) != 0) {
    throw Unreachable("a terminal would garble the stream. Leave out ssh's -t or srun's --pty.");
  }
  // A link that dies without closing must not hold a card for good.
  constexpr unsigned kPatienceSeconds = 600;
  alarm(kPatienceSeconds);
  std::string line;
  std::getline(std::cin, line);
  alarm(0);
  const nlohmann::json request = nlohmann::json::parse(line, nullptr, false);
  if (!request.is_object()) {
    throw Unreachable(
        "standard input does not reach the worker. Leave out ssh's -n, or give a container -i.");
  }
  if (request.at("harness_hash") != harness_hash()) {
    throw Error("the worker is another build of autokernel. Use the same build on both sides.");
  }
  return request;
}

/// Shows the driver that we live, and stops the work once the driver has gone.
void watch_link(const std::stop_token& dismissal) {
  constexpr int kWatchMilliseconds = 20;
  constexpr Seconds kPulseInterval{1};
  for (Stopwatch since_pulse; !dismissal.stop_requested();) {
    pollfd input{STDIN_FILENO, POLLRDHUP, 0};
    if (poll(&input, 1, kWatchMilliseconds) > 0) return request_stop();
    if (since_pulse.elapsed() < kPulseInterval) continue;
    send("pulse", true);
    since_pulse = {};
  }
}

}  // namespace

int run_worker() {
  // Crashing is part of the job.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  return conclude([] {
    using namespace job;
    return Server(read_request(), nullptr)
        .answer<FindToolkit, Probe, Compile, ImportPython, TestReference, Measure, CallForProfiler,
                Observe, TimePeers, RunPython>()
        .value();
  });
}

int run_remote_worker(JudgeFactory factory) {
  send("hello", {{"version", AUTOKERNEL_VERSION}, {"harness_hash", harness_hash()}});
  return conclude([factory] {
    using namespace job;
    const std::jthread watcher(watch_link);
    const Request request = read_request();
    stop_on_signals();
    const Server server(request, factory);
    std::optional<nlohmann::json> result =
        server.answer<Open, Check, Bench, Compare, TimeRepeatedly, TakeProfile, Inspect, TakeStudy,
                      TakePeerTimes, CompileOnly>();
    if (!result) result = server.pass_on();
    // A scheduler signals the compiler too, whose failure would then pass for the kernel's.
    throw_if_stopped();
    return *result;
  });
}

}  // namespace autokernel
