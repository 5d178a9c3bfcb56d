// Starts a worker on this machine, and finds the culprit if it fails.
#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <utility>

#include "autokernel/core/rejection.hpp"
#include "autokernel/support/text.hpp"
#include "protocol.hpp"

namespace autokernel {
namespace {

Seconds patience_with(const Stage& stage, const JudgeOptions& options) {
  if (stage.culprit == Culprit::machine) return options.machine_timeout;
  return stage.culprit == Culprit::compiler ? options.compile_timeout : options.call_timeout;
}

/// A list of what a worker needs, not of secrets, so that no key can get through under any name.
bool worker_needs(std::string_view variable) {
  static const std::set<std::string_view> needed = {"PATH",
                                                    "LD_LIBRARY_PATH",
                                                    "GLIBC_TUNABLES",
                                                    "TMPDIR",
                                                    "HOME",
                                                    "PYTHONPATH",
                                                    "PYTHONUSERBASE",
                                                    "TORCHINDUCTOR_CACHE_DIR",
                                                    "TRITON_CACHE_DIR",
                                                    "CUDA_HOME",
                                                    "CUDA_PATH",
                                                    "CUDA_VISIBLE_DEVICES",
                                                    "CUDA_DEVICE_ORDER",
                                                    "CUDA_MPS_PIPE_DIRECTORY"};
  return needed.contains(variable);
}

std::vector<std::string> worker_environment(const Variables& own) {
  std::vector<std::string> variables = environment_where([&](std::string_view name) {
    return worker_needs(name) && !own.contains(std::string(name));
  });
  for (const auto& [name, value] : own) variables.push_back(fmt::format("{}={}", name, value));
  return variables;
}

/// No fault of a kernel raises these.
bool was_killed_from_outside(const ProcessResult& process) {
  constexpr std::array kSignals = {SIGKILL, SIGTERM, SIGINT, SIGHUP};
  return process.end == ProcessResult::End::signalled &&
         std::ranges::count(kSignals, process.code) != 0;
}

Rejection blame_silence(const ProcessResult& process, const Stage& stage, Seconds patience) {
  const bool timed_out = process.end == ProcessResult::End::timed_out;
  const std::string how = timed_out ? "it did not answer" : how_it_ended(process);
  if (was_killed_from_outside(process)) {
    throw Error("the harness's worker was ended from outside while {} ({}).", stage.words, how);
  }
  if (stage.culprit == Culprit::machine) {
    if (timed_out)
      throw Error("the harness's worker took over {:g} s for {}.", patience.count(), stage.words);
    throw Error("the harness's worker failed to start ({}). Run `autokernel doctor`. {}", how,
                shorten(single_line(process.errors), 300));
  }
  if (stage.culprit == Culprit::compiler) {
    if (timed_out) {
      return Rejection(Outcome::timeout, "Compiling took over {:g} s. Unroll and instantiate less.",
                       patience.count());
    }
    return Rejection(Outcome::compile_error,
                     "The compiler crashed or ran out of memory ({}). Unroll and instantiate less.",
                     how);
  }
  if (timed_out) {
    return Rejection(
        Outcome::timeout,
        "While {}: The kernel did not finish within {:g} s. Look for a barrier that not "
        "all threads reach or a wait that never ends.",
        stage.words, patience.count());
  }
  return Rejection(Outcome::crashed, "While {}: The kernel crashed ({}).{}", stage.words, how,
                   process.code == SIGSEGV
                       ? " Look for an access outside a tensor or scratch, or a write to an input."
                       : "");
}

}  // namespace

std::string how_it_ended(const ProcessResult& process) {
  if (process.end == ProcessResult::End::too_much_output) return "too much output";
  if (process.end == ProcessResult::End::signalled) return strsignal(process.code);
  return fmt::format("exit code {}", process.code);
}

std::string write_line(const nlohmann::json& json) {
  return json.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + '\n';
}

nlohmann::json read_message(std::string_view line) {
  const std::size_t mark = line.find(kMessageMark);
  if (mark == std::string_view::npos) return nlohmann::json::object();
  auto message = nlohmann::json::parse(line.substr(mark + kMessageMark.size()), nullptr, false);
  return message.is_object() ? message : nlohmann::json::object();
}

void Transcript::hear(const nlohmann::json& message, const JudgeOptions& options) {
  if (message.contains("case")) failing_case = message["case"];
  if (message.contains("result")) result.emplace(message["result"]);
  if (message.contains("failure")) failure = message["failure"].get<Failure>();
  if (!message.contains("stage")) return;
  const Stage last = std::exchange(stage, message["stage"].get<Stage>());
  if (stage.words != last.words && options.on_stage) options.on_stage(stage.words);
}

nlohmann::json ask_here(const Request& request, const Variables& variables) {
  const JudgeOptions& options = request.options;
  Transcript heard{.stage = {"opening the device", Culprit::machine}};
  const Stage& stage = heard.stage;
  const auto on_line = [&](std::string_view line, Seconds& time_left) {
    const nlohmann::json message = read_message(line);
    heard.hear(message, options);
    if (message.contains("stage")) time_left = patience_with(stage, options);
  };
  const ProcessResult process = run_process({.command = options.worker_command,
                                             .environment = worker_environment(variables),
                                             .input = write_line(request),
                                             .timeout = patience_with(stage, options),
                                             .on_line = on_line,
                                             .cancel = options.cancel});
  if (heard.result) return *heard.result;

  const std::optional<Failure>& failure = heard.failure;
  const bool is_starting = stage.culprit == Culprit::machine;
  if (failure && failure->culprit != Culprit::candidate) {
    throw Error("{}{}", is_starting ? "" : "while " + stage.words + ": ", failure->reason);
  }
  if (failure && is_starting) {
    throw Error("the harness's own kernels failed: {} Check the GPU with nvidia-smi.",
                failure->reason);
  }
  Rejection rejection =
      failure ? Rejection(failure->outcome, "While {}: {}", stage.words, failure->reason)
              : blame_silence(process, stage, patience_with(stage, options));
  rejection.failing_case = heard.failing_case;
  if (stage.culprit != Culprit::rival) throw Rejection(rejection);
  throw RivalFailure({.outcome = rejection.outcome(),
                      .reason = rejection.what(),
                      .failing_case = heard.failing_case});
}

}  // namespace autokernel
