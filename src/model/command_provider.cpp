#include "autokernel/conversation/plain_text.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"
#include "providers.hpp"
#include "secrets.hpp"

namespace autokernel::model {
namespace {

constexpr const char* kShell = "/bin/sh";
constexpr int kShellCannotExecute = 126;
constexpr int kShellNotFound = 127;

/// The command line's first word, unless it takes a shell to work out what that means.
std::optional<std::string> plain_program(std::string_view line) {
  const std::string_view word = line.substr(0, line.find_first_of(" \t\n;|&<>"));
  const bool is_function = trim(line.substr(word.size())).starts_with('(');
  if (word.empty() || is_function ||
      word.find_first_of("=$`'\"\\(){}~*?[#") != std::string_view::npos) {
    return std::nullopt;
  }
  return std::string(word);
}

/// Where a failing program explains itself. Some do so on standard output.
std::string last_words(const ProcessResult& result) {
  constexpr std::size_t kLines = 3;
  const std::string_view errors = trim(result.errors);
  const std::vector<std::string> lines = split_lines(errors.empty() ? trim(result.output) : errors);
  std::string words;
  for (std::size_t i = lines.size() - std::min(lines.size(), kLines); i < lines.size(); ++i) {
    words += lines[i] + "\n";
  }
  return words.empty() ? "it said nothing" : words;
}

class CommandProvider : public Provider {
 public:
  explicit CommandProvider(ProviderOptions options) : options_(std::move(options)) {}

  std::string model() const override { return options_.model.empty() ? "command" : options_.model; }
  bool knows_cost() const override { return false; }

  void verify() override {
    if (const ProcessResult check = run({kShell, "-n", "-c", options_.command});
        !check.succeeded()) {
      throw Error("--command is not a valid shell command ({}). Check its quotes.", explain(check));
    }
    const std::optional<std::string> program = plain_program(trim(options_.command));
    // For a path, some shells' `command -v` asks only whether the file exists.
    const std::string probe =
        R"(case $0 in */*) test -f "$0" -a -x "$0";; *) command -v "$0";; esac)";
    if (program && !run({kShell, "-c", probe, *program}).succeeded()) {
      throw Error(
          "--command starts with {}, which is not a program that can be run. Install it, "
          "or check its path and permissions.",
          secrets_.safe_message(*program));
    }
  }

  Reply ask(const Prompt& prompt, const Notice&) override {
    const std::string turns = prompt.turns.empty() ? "" : "\n" + turns_text(prompt.turns);
    const ProcessResult result =
        run({kShell, "-c", options_.command}, opening_text(prompt) + turns);
    switch (result.end) {
      case ProcessResult::End::too_much_output:
        return {Reply::Kind::cut_off, "", "the reply passed the size limit"};
      case ProcessResult::End::timed_out:
        return failure(fmt::format("ran for more than {:g} s", options_.patience.command.count()),
                       result);
      case ProcessResult::End::signalled:
        return failure(fmt::format("was ended by signal {}", result.code), result);
      case ProcessResult::End::exited:
        break;
    }
    if (result.code == kShellCannotExecute || result.code == kShellNotFound) {
      throw Error("--command cannot be run ({}). Install the program or correct its path.",
                  explain(result));
    }
    if (result.code != 0) return failure(fmt::format("exited with code {}", result.code), result);
    if (trim(result.output).empty()) return failure("printed no reply", result);
    Reply reply{Reply::Kind::complete, secrets_.safe_reply(normalize_text(result.output))};
    if (!prompt.tools.empty()) reply.turn = read_turn(reply.text);
    return reply;
  }

 private:
  ProcessResult run(std::vector<std::string> command, std::string input = {}) const {
    // It is the user's own program, and needs their keys and settings.
    return run_process({std::move(command),
                        environment_where([](std::string_view) { return true; }), std::move(input),
                        options_.patience.command, kReplyLimitBytes});
  }

  std::string explain(const ProcessResult& result) const {
    return secrets_.safe_message(last_words(result));
  }

  Reply failure(const std::string& what, const ProcessResult& result) const {
    return {Reply::Kind::failed, "", fmt::format("the command {}: {}", what, explain(result))};
  }

  ProviderOptions options_;
  Secrets secrets_;
};

}  // namespace

std::unique_ptr<Provider> make_command_provider(const ProviderOptions& options) {
  return std::make_unique<CommandProvider>(options);
}

}  // namespace autokernel::model
