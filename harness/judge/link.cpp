// Judging through a launcher.
#include <limits>

#include "autokernel/support/text.hpp"
#include "peers.hpp"
#include "protocol.hpp"

namespace autokernel {
namespace {

constexpr int kSshFailure = 255;
constexpr Seconds kTimeToExit{5};
/// srun needs a moment to give its job back.
constexpr Seconds kLauncherGrace{1};

/// One run of the launcher's command.
class Launch {
 public:
  Launch(const Launcher& launcher, const std::string& program, const Request& request)
      : options_(request.options), launcher_(launcher) {
    std::vector<std::string> command = launcher_.words;
    command.insert(command.end(), {program, kRemoteWorkerCommand});
    if (options_.on_stage) options_.on_stage("waiting for " + launcher_.text);
    process_ = run_process(
        {.command = command,
         .environment = launcher_.environment,
         .input = write_line(request),
         .timeout = Seconds(std::numeric_limits<double>::infinity()),
         .on_line = [this](std::string_view line, Seconds& time_left) { hear(line, time_left); },
         .is_ready_for_input = [this] { return is_greeted_; },
         .grace = kLauncherGrace,
         .without_terminal = true,
         .cancel = options_.cancel});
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
    if (heard_.result) return *heard_.result;
    if (!heard_.failure) {
      throw Error("the worker behind `{}` was lost while {} ({}).", name, heard_.stage.words,
                  describe_end());
    }
    const auto& [culprit, reason, outcome, failing_case] = *heard_.failure;
    if (culprit == Culprit::rival) {
      throw RivalFailure(
          {.outcome = outcome, .reason = printable(reason), .failing_case = failing_case});
    }
    if (culprit == Culprit::link) throw Unreachable("`{}`: {}", name, printable(reason));
    throw Error("`{}`: {}", name, printable(reason));
  }

 private:
  bool has_answered() const { return heard_.result || heard_.failure; }

  void hear(std::string_view line, Seconds& time_left) {
    const nlohmann::json message = read_message(line);
    if (message.empty() || has_answered() || met_another_build()) return;
    if (message.contains("hello")) take_greeting(message["hello"]);
    if (met_another_build()) time_left = Seconds(0);
    if (!is_greeted_) return;
    heard_.hear(message, options_);
    time_left = has_answered() ? kTimeToExit : launcher_.silence_limit;
  }

  void take_greeting(const nlohmann::json& hello) {
    if (is_greeted_) {
      throw Unreachable("`{}` starts several workers at once. Give srun --ntasks=1.",
                        launcher_.text);
    }
    const std::string hash = hello.value("harness_hash", "");
    is_greeted_ = hash == harness_hash();
    if (is_greeted_) return;
    other_build_ = single_line(fmt::format("{} (harness {:.8})", hello.value("version", ""), hash));
  }

  /// A launcher explains itself last, after any banner.
  std::string describe_end() const {
    constexpr std::size_t kLastWordsBytes = 300;
    const std::string how = process_.end == ProcessResult::End::timed_out
                                ? fmt::format("silent for {:g} s", launcher_.silence_limit.count())
                                : how_it_ended(process_);
    const std::string_view errors = trim(process_.errors);
    const std::size_t start = errors.size() - std::min(errors.size(), kLastWordsBytes);
    return errors.empty() ? how : how + ": " + single_line(errors.substr(start));
  }

  const JudgeOptions& options_;
  const Launcher& launcher_;
  bool is_greeted_ = false;
  std::string other_build_;
  Transcript heard_{.stage = "starting"};
  ProcessResult process_;
};

class RemoteJudge : public Judge {
 public:
  RemoteJudge(const Target& target, JudgeOptions options)
      : options_(std::move(options)), state_{target} {
    state_.machine =
        ask_through(*options_.launcher, {job::Open::kKind, state_, options_}).get<Machine>();
  }

  const Machine& machine() const override { return *state_.machine; }

  Verdict check(const SourceTree& kernel, std::uint64_t seed) override {
    return verdict_of(job::Check{state_, kernel, seed});
  }

  Verdict bench(const SourceTree& kernel, std::uint64_t seed, bool sustained) override {
    return verdict_of(job::Bench{{state_, kernel, seed}, sustained});
  }

  Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t seed,
                  const std::set<std::string>& judged_code) override {
    return verdict_of(job::Compare{{state_, candidate, seed}, parent, judged_code});
  }

  void always_check(const std::vector<std::string>& failing_cases) override {
    state_.failing_cases = failing_cases;
  }

  PeerTimes time_peers(Seconds limit) override {
    return has_peers(state_.target) ? ask(job::TakePeerTimes{state_, limit}, options_)
                                    : PeerTimes{};
  }

  Profile profile(const SourceTree& kernel, const std::vector<std::string>& sizes) override {
    return ask(job::TakeProfile{state_, kernel, sizes}, options_);
  }

  Inspection inspect(const SourceTree& kernel, bool disassembles) override {
    // Without the failing cases, which another thread may be replacing.
    return ask(job::Inspect{{state_.target, state_.machine}, kernel, disassembles}, options_);
  }

  Study study(const Question& question, std::uint64_t seed) override {
    return ask(job::TakeStudy{state_, question, seed}, options_);
  }

 private:
  template <typename Job>
  Verdict verdict_of(const Job& job) const {
    return ask(job, options_).joined();
  }

  JudgeOptions options_;
  job::Open state_;
};

}  // namespace

std::unique_ptr<Judge> make_remote_judge(const Target& target, const JudgeOptions& options) {
  return std::make_unique<RemoteJudge>(target, options);
}

nlohmann::json ask_through(Launcher& launcher, const Request& request) {
  std::optional<Launch> most_telling;
  for (const std::string& program : launcher.programs) {
    const Launch launch(launcher, program, request);
    if (launch.is_greeted()) {
      launcher.programs = {program};
      return launch.result();
    }
    if (!most_telling || launch.met_another_build()) most_telling.emplace(launch);
    // Another name cannot help there, and repeated failures to log in get an address banned.
    if (launch.is_failure_of_ssh()) break;
  }
  return most_telling.value().result();
}

}  // namespace autokernel
