#include "launcher_flag.hpp"

#include <unistd.h>
#include <wordexp.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "autokernel/support/files.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"
#include "describe.hpp"

namespace autokernel {
namespace {

/// A launcher may need anything, so this is a list of what it does not get.
bool launcher_may_see(std::string_view variable) {
  return !names_key(variable) && !variable.starts_with("ANTHROPIC_") &&
         !variable.starts_with("OPENAI_") && !variable.starts_with("OPENROUTER_");
}

/// A short placeholder such as "none" turns up by chance, and does not count.
bool holds_a_key(std::string_view text) {
  constexpr std::size_t kShortestRealKey = 12;
  return std::ranges::any_of(environment_where(names_key), [&](std::string_view variable) {
    const std::string_view key = trim(variable.substr(variable.find('=') + 1));
    return key.size() >= kShortestRealKey && text.find(key) != std::string_view::npos;
  });
}

std::vector<std::string> split_words(const std::string& text) {
  wordexp_t expansion{};
  const int failure = wordexp(text.c_str(), &expansion, WRDE_NOCMD | WRDE_UNDEF);
  if (failure == WRDE_BADVAL) throw Error("--launcher uses a variable that is not set. Set it.");
  if (failure == WRDE_SYNTAX) throw Error("--launcher has a quote or bracket left open. Close it.");
  if (failure != 0) {
    throw Error(
        "--launcher takes one command, such as 'ssh gpubox', with no pipes, redirections or "
        "command substitutions. Put those in a script that ends with: exec \"$@\"");
  }
  std::vector<std::string> words(expansion.we_wordv, expansion.we_wordv + expansion.we_wordc);
  wordfree(&expansion);
  if (words.empty()) throw Error("--launcher names no command. Give one, such as 'ssh gpubox'.");
  const std::string& first = words.front();
  if (first.find('=') < first.find('/')) words.insert(words.begin(), "env");
  return words;
}

/// Given only --cpus-per-task, srun may start a task for each share of the cores that it is
/// granted. A later --ntasks of the user's overrides this one.
std::vector<std::string> with_one_slurm_task(std::vector<std::string> words) {
  const auto srun =
      std::ranges::find_if(words, [](const fs::path& word) { return word.filename() == "srun"; });
  if (srun != words.end()) words.insert(srun + 1, "--ntasks=1");
  return words;
}

bool has_crlf_shebang(const fs::path& script) {
  std::array<char, 256> bytes{};
  std::ifstream(script, std::ios::binary).getline(bytes.data(), bytes.size());
  const std::string_view line = bytes.data();
  return line.starts_with("#!") && line.ends_with('\r');
}

bool is_found_on_path(const std::string& name) {
  const char* path = std::getenv("PATH");
  const auto folders = split_lines(replace_all(path == nullptr ? "" : path, ":", "\n") + '\n');
  return std::ranges::any_of(
      folders, [&](const fs::path& folder) { return access((folder / name).c_str(), X_OK) == 0; });
}

/// The system's errors for these mistakes read as if the script were not there.
void require_startable_script(const std::string& name) {
  std::error_code unknown;
  if (!fs::is_regular_file(name, unknown)) return;
  if (name.find('/') == std::string::npos) {
    if (is_found_on_path(name)) return;
    throw Error("--launcher {} is not on PATH. For the file in this folder, write {}",
                shell_word(name), shell_word("./" + name));
  }
  if (access(name.c_str(), X_OK) != 0) {
    throw Error("--launcher {0} is not executable. Run: chmod +x {0}", shell_word(name));
  }
  if (has_crlf_shebang(name)) {
    throw Error("--launcher {0} has Windows line ends. Run: sed -i 's/\\r$//' {0}",
                shell_word(name));
  }
}

/// The likeliest comes first, since each miss may cost a wait in a queue.
std::vector<std::string> far_side_programs(const std::string& program) {
  std::error_code unknown;
  const std::string own = fs::read_symlink("/proc/self/exe", unknown);
  // ssh hands its words to a shell, and srun does not. Unquoted goes last, as a shell could misread
  // it.
  std::vector<std::string> programs = {shell_word(own)};
  if (programs.front() != own) programs.push_back(own);
  const bool is_on_path = program == "autokernel";
  programs.insert(is_on_path ? programs.begin() : programs.end(), "autokernel");
  // ssh starts in the home folder, and seldom has this one on its PATH.
  programs.emplace_back(".local/bin/autokernel");
  return programs;
}

}  // namespace

Launcher parse_launcher(const std::string& text, const std::string& program) {
  Launcher launcher{.text = single_line(trim(text)),
                    .words = with_one_slurm_task(split_words(std::string(trim(text)))),
                    .environment = environment_where(launcher_may_see),
                    .programs = far_side_programs(program)};
  if (std::ranges::any_of(launcher.words, holds_a_key)) {
    throw Error("--launcher holds an API key. Take it out: a worker needs none.");
  }
  require_startable_script(launcher.words.front());
  std::erase_if(launcher.environment, holds_a_key);
  return launcher;
}

}  // namespace autokernel
