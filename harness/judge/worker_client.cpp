#include "worker_client.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>

#include "autokernel/core/rejection.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// Starting a driver can take long on a large machine, whatever the patience with kernels.
constexpr Seconds kStartingPatience{180};

/// A list of what a worker needs, not of secrets, so that no key can get through under any name.
bool worker_needs(std::string_view variable) {
  constexpr std::array<std::string_view, 8> kNeeded = {"PATH",
                                                       "LD_LIBRARY_PATH",
                                                       "TMPDIR",
                                                       "CUDA_HOME",
                                                       "CUDA_PATH",
                                                       "CUDA_VISIBLE_DEVICES",
                                                       "CUDA_DEVICE_ORDER",
                                                       "CUDA_MPS_PIPE_DIRECTORY"};
  return std::find(kNeeded.begin(), kNeeded.end(), variable) != kNeeded.end();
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
  const std::string how = timed_out ? "it did not answer"
                          : process.end == ProcessResult::End::signalled
                              ? strsignal(process.code)
                              : fmt::format("exit code {}", process.code);
  if (was_killed_from_outside(process)) {
    throw Error("the harness's worker was ended from outside while {} ({}).", stage.words, how);
  }
  if (stage.actor == Stage::Actor::machine) {
    throw Error("the harness's worker failed to start ({}). Run `autokernel doctor`. {}", how,
                shorten(single_line(process.errors), 300));
  }
  if (stage.actor == Stage::Actor::compiler) {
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

Rejection read_rejection(const nlohmann::json& rejection, const Stage& stage) {
  const auto reason = rejection.at("reason").get<std::string>();
  if (stage.actor == Stage::Actor::machine) {
    throw Error("the harness's own kernels failed: {} Check the card with nvidia-smi.", reason);
  }
  return {parse_outcome(rejection.at("outcome").get<std::string>()), "While {}: {}", stage.words,
          reason};
}

}  // namespace

nlohmann::json run_job(const nlohmann::json& job, const JudgeOptions& options, Seconds patience,
                       const Variables& variables) {
  nlohmann::json request = job;
  request["harness_hash"] = harness_hash();
  Stage stage("opening the device", Stage::Actor::machine);
  Stage::Actor next_actor = Stage::Actor::candidate;
  std::string failing_case;
  nlohmann::json answer = nlohmann::json::object();
  const auto on_line = [&](std::string_view line, Seconds& time_left) {
    nlohmann::json message = nlohmann::json::parse(line, nullptr, false);
    if (!message.is_object()) return;
    if (message.contains("case")) {
      failing_case = message["case"];
      return;
    }
    if (message.contains("actor")) {
      next_actor = message["actor"];
      return;
    }
    if (!message.contains("stage")) {
      answer = std::move(message);
      return;
    }
    if (message["stage"] != stage.words && options.on_stage) options.on_stage(message["stage"]);
    stage = {message["stage"], next_actor};
    time_left = stage.actor == Stage::Actor::machine ? kStartingPatience : patience;
  };
  const ProcessResult process = run_process({.command = options.worker_command,
                                             .environment = worker_environment(variables),
                                             .input = request.dump(),
                                             .timeout = kStartingPatience,
                                             .on_line = on_line,
                                             .cancel = options.cancel});

  if (answer.contains("result")) return answer["result"];
  if (answer.contains("error")) {
    throw Error("{}{}", stage.actor == Stage::Actor::machine ? "" : "while " + stage.words + ": ",
                answer["error"].get<std::string>());
  }
  Rejection rejection = answer.contains("rejection") ? read_rejection(answer["rejection"], stage)
                                                     : blame_silence(process, stage, patience);
  if (stage.actor == Stage::Actor::rival) {
    throw RivalFailure(
        {.outcome = rejection.outcome(), .reason = rejection.what(), .failing_case = failing_case});
  }
  rejection.failing_case = failing_case;
  throw Rejection(rejection);
}

}  // namespace autokernel
