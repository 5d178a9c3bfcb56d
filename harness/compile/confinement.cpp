#include "autokernel/compile/confinement.hpp"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstring>

#include "autokernel/core/rejection.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::array<std::string_view, 12> kHarmlessDirectives = {
    "define", "undef", "if",    "ifdef",  "ifndef",  "elif",
    "else",   "endif", "error", "pragma", "warning", ""};

/// Joins each line that ends in a backslash to the next, as the compiler does first.
std::string splice_lines(const std::string& source) {
  std::string result;
  for (const std::string& line : split_lines(replace_all(source, "\r", "\n"))) {
    result += trim(line).ends_with('\\') ? line.substr(0, line.rfind('\\')) : line + '\n';
  }
  return result;
}

bool is_plain_header(std::string_view operand) {
  if (!operand.starts_with('"') && !operand.starts_with('<')) return false;
  const std::size_t end = operand.find(operand.front() == '<' ? '>' : '"', 1);
  if (end == std::string_view::npos) return false;
  const std::string_view path = operand.substr(1, end - 1);
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c == '/';
  };
  return !path.starts_with('/') && path.find("..") == std::string_view::npos &&
         std::all_of(path.begin(), path.end(), is_plain);
}

/// `directive` is what follows the '#'.
bool is_allowed(std::string_view directive) {
  directive = trim(directive);
  const std::string_view name =
      directive.substr(0, directive.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"));
  const std::string_view rest = trim(directive.substr(name.size()));
  if (name == "include") return is_plain_header(rest);
  return (!name.empty() || rest.empty()) &&
         std::find(kHarmlessDirectives.begin(), kHarmlessDirectives.end(), name) !=
             kHarmlessDirectives.end();
}

/// A directive starts a line, or follows the end of a comment. Looking at every such place needs no
/// idea of where comments and strings really are, so none can be faked.
bool has_only_allowed_directives(std::string_view line) {
  while (true) {
    while (!line.empty() && std::isgraph(static_cast<unsigned char>(line.front())) == 0) {
      line.remove_prefix(1);
    }
    for (const std::string_view hash : {"#", "%:", "?\?="}) {
      if (line.starts_with(hash) && !is_allowed(line.substr(hash.size()))) return false;
    }
    const std::size_t comment_end = line.find("*/");
    if (comment_end == std::string_view::npos) return true;
    line.remove_prefix(comment_end + 2);
  }
}

constexpr __u64 kEveryAccessOfTheFirstVersion = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1;

struct Grant {
  fs::path path;
  __u64 access = 0;
};

void confine(const std::vector<Grant>& grants) {
  if (!has_landlock()) return;
  const landlock_ruleset_attr handled{.handled_access_fs = kEveryAccessOfTheFirstVersion};
  const int ruleset =
      static_cast<int>(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0));
  const auto fail = [ruleset](const fs::path& path) {
    const int error = errno;
    close(ruleset);
    throw Error("cannot confine the compiler to {}: {}. Check that the folder can be read.",
                path.string(), std::strerror(error));
  };
  for (const auto& [path, access] : grants) {
    const landlock_path_beneath_attr rule{.allowed_access = access,
                                          .parent_fd = open(path.c_str(), O_PATH | O_CLOEXEC)};
    if (rule.parent_fd < 0) fail(path);
    const long result =
        syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    close(rule.parent_fd);
    if (result != 0) fail(path);
  }
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      syscall(SYS_landlock_restrict_self, ruleset, 0) != 0) {
    fail(grants.front().path);
  }
  close(ruleset);
}

}  // namespace

void check_directives(const SourceTree& kernel) {
  for (const auto& [name, source] : kernel) {
    for (const std::string& line : split_lines(splice_lines(source))) {
      if (has_only_allowed_directives(line)) continue;
      throw Rejection(Outcome::violation,
                      "{} has a directive that could name a file of the host: `{}`. Include only "
                      "the kernel's own files and the toolkit's headers, by their plain names.",
                      name, shorten(single_line(line), 100));
    }
  }
}

bool has_landlock() {
  return syscall(SYS_landlock_create_ruleset, nullptr, 0, LANDLOCK_CREATE_RULESET_VERSION) >= 1;
}

void confine_to_reading(const std::vector<fs::path>& folders) {
  std::vector<Grant> grants;
  grants.reserve(folders.size());
  for (const fs::path& folder : folders) {
    grants.push_back({folder, LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR});
  }
  confine(grants);
}

void confine_to_running(const std::vector<fs::path>& programs, const fs::path& scratch) {
  std::vector<Grant> grants = {
      {scratch, kEveryAccessOfTheFirstVersion},
      {"/dev/null", LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE}};
  for (const fs::path& path : programs) {
    if (!fs::exists(path)) continue;
    const __u64 listing = fs::is_directory(path) ? LANDLOCK_ACCESS_FS_READ_DIR : 0;
    grants.push_back({path, LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE | listing});
  }
  confine(grants);
}

}  // namespace autokernel
