#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>

#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"
#include "remote.hpp"
#include "worker_client.hpp"

namespace autokernel {
namespace {

constexpr int kSshFailure = 255;
constexpr Seconds kTimeToExit{5};
/// srun needs a moment to give its job back.
constexpr Seconds kLauncherGrace{1};

/// One run of the launcher's command.
class Launch {
 public:
  Launch(const JudgeOptions& options, const std::string& program, const std::string& request)
      : options_(options), launcher_(options.launcher.value()) {
    std::vector<std::string> command = launcher_.words;
    command.insert(command.end(), {program, kRemoteWorkerCommand});
    report("waiting for " + launcher_.text);
    process_ = run_process(
        {.command = command,
         .environment = launcher_.environment,
         .input = request,
         .timeout = Seconds(std::numeric_limits<double>::infinity()),
         .on_line = [this](std::string_view line, Seconds& time_left) { hear(line, time_left); },
         .is_ready_for_input = [this] { return is_greeted_; },
         .grace = kLauncherGrace,
         .without_terminal = true,
         .cancel = options.cancel});
  }

  bool is_greeted() const { return is_greeted_; }
  bool met_another_build() const { return !other_build_.empty(); }
  bool is_failure_of_ssh() const { return process_.code == kSshFailure; }

  /// Throws unless the worker sent one.
  const nlohmann::json& result() const {
    const std::string& name = launcher_.text;
    if (met_another_build()) {
      throw Unreachable(
          "`{}` reaches autokernel {}, and this is {} (harness {:.8}). Install the same build on "
          "both sides.",
          name, other_build_, AUTOKERNEL_VERSION, harness_hash());
    }
    if (!is_greeted_) {
      throw Unreachable(
          "`{0}` started no worker ({1}). Check that `{0} autokernel --version` works without "
          "asking anything.",
          name, describe_end());
    }
    if (answer_.contains("result")) return answer_["result"];
    if (answer_.contains("rival")) {
      Verdict verdict = answer_["rival"].at(0);
      verdict.failing_case = answer_["rival"].at(1);
      throw RivalFailure(verdict);
    }
    if (answer_.contains("unusable")) throw Unreachable("`{}`: {}", name, text_of("unusable"));
    if (answer_.contains("error")) throw Error("`{}`: {}", name, text_of("error"));
    throw Error("the worker behind `{}` was lost while {} ({}).", name, stage_, describe_end());
  }

 private:
  void report(const std::string& stage) const {
    if (options_.on_stage) options_.on_stage(stage);
  }

  void hear(std::string_view line, Seconds& time_left) {
    const std::size_t mark = line.find(kMessageMark);
    if (mark == std::string_view::npos || !answer_.empty() || met_another_build()) return;
    auto message = nlohmann::json::parse(line.substr(mark + kMessageMark.size()), nullptr, false);
    if (!message.is_object()) return;
    if (message.contains("hello")) {
      take_greeting(message);
    } else if (!is_greeted_) {
      return;
    } else if (message.contains("stage")) {
      stage_ = message["stage"];
      report(stage_);
    } else if (!message.contains("pulse")) {
      answer_ = std::move(message);
    }
    time_left = answer_.empty() ? launcher_.silence_limit : kTimeToExit;
    if (met_another_build()) time_left = Seconds(0);
  }

  void take_greeting(const nlohmann::json& message) {
    if (is_greeted_) {
      throw Unreachable("`{}` starts several workers at once. Give srun --ntasks=1.",
                        launcher_.text);
    }
    const nlohmann::json& hello = message["hello"];
    const std::string hash = hello.value("harness_hash", "");
    is_greeted_ = hash == harness_hash();
    if (is_greeted_) return;
    other_build_ = single_line(fmt::format("{} (harness {:.8})", hello.value("version", ""), hash));
  }

  std::string text_of(const char* key) const { return printable(answer_[key].get<std::string>()); }

  /// A launcher explains itself last, after any banner.
  std::string describe_end() const {
    constexpr std::size_t kLastWordsBytes = 300;
    const std::string how = process_.end == ProcessResult::End::timed_out
                                ? fmt::format("silent for {:g} s", launcher_.silence_limit.count())
                            : process_.end == ProcessResult::End::too_much_output
                                ? "too much output"
                            : process_.end == ProcessResult::End::signalled
                                ? strsignal(process_.code)
                                : fmt::format("exit code {}", process_.code);
    const std::string_view errors = trim(process_.errors);
    const std::size_t start = errors.size() - std::min(errors.size(), kLastWordsBytes);
    return errors.empty() ? how : how + ": " + single_line(errors.substr(start));
  }

  const JudgeOptions& options_;
  const Launcher& launcher_;
  bool is_greeted_ = false;
  std::string other_build_;
  std::string stage_ = "starting";
  nlohmann::json answer_ = nlohmann::json::object();
  ProcessResult process_;
};

}  // namespace

nlohmann::json Link::ask(nlohmann::json request) {
  request["device"] = options_.device.index;
  request["compile_seconds"] = options_.compile_timeout.count();
  request["call_seconds"] = options_.call_timeout.count();
  request["compile_memory_bytes"] = options_.compile_memory_bytes;
  const std::string line =
      request.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + '\n';
  if (program_) return Launch(options_, *program_, line).result();

  std::optional<Launch> most_telling;
  for (const std::string& program : options_.launcher.value().programs) {
    const Launch launch(options_, program, line);
    if (launch.is_greeted()) {
      program_ = program;
      return launch.result();
    }
    if (!most_telling || launch.met_another_build()) most_telling.emplace(launch);
    // Another name cannot help there, and repeated failures to log in get an address banned.
    if (launch.is_failure_of_ssh()) break;
  }
  return most_telling.value().result();
}

}  // namespace autokernel
