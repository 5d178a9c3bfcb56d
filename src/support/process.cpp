#include "autokernel/support/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kErrorTailBytes = 64 << 10;
constexpr int kPollMilliseconds = 50;
/// A longer turn of the loop means that we were suspended, and most likely the child with us.
constexpr Seconds kLongestTurn{0.25};

class Descriptor {
 public:
  Descriptor() = default;
  ~Descriptor() { reset(); }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }
  void reset(int number = -1) {
    if (const int old = std::exchange(number_, number); old >= 0) close(old);
  }

 private:
  int number_ = -1;
};

struct Pipe {
  Pipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) {
      throw Error("cannot create a pipe: {}. Raise the limit on open files.", std::strerror(errno));
    }
    reader.reset(ends[0]);
    writer.reset(ends[1]);
  }

  Descriptor reader;
  Descriptor writer;
};

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// libcurl leaves its sockets inheritable, and another thread may be talking to the model's server.
/// Needs Linux 5.11, and does nothing before that.
void withhold_other_descriptors() {
#ifdef SYS_close_range
  constexpr unsigned kCloseOnExec = 1U << 2;  // CLOSE_RANGE_CLOEXEC, which older headers lack.
  syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, kCloseOnExec);
#endif
}

class Child {
 public:
  explicit Child(const ProcessRequest& request) : grace_(request.grace) {
    const std::vector<char*> arguments = c_strings(request.command);
    const std::vector<char*> environment = c_strings(request.environment);
    Pipe failure;
    pid_ = fork();
    if (pid_ == 0 && request.without_terminal) {
      setsid();
    } else if (pid_ == 0 && !request.joins_our_group) {
      setpgid(0, 0);
    }
    if (pid_ == 0) become(arguments, environment, failure);
    int error = errno;
    failure.writer.reset();
    if (pid_ < 0 || read(failure.reader.get(), &error, sizeof error) > 0) {
      finish();
      throw Error("cannot start {}: {}. Check that it is installed and on PATH.",
                  request.command.front(), std::strerror(error));
    }
    input.reader.reset();
    output.writer.reset();
    errors.writer.reset();
    for (const int end : {input.writer.get(), output.reader.get(), errors.reader.get()}) {
      fcntl(end, F_SETFL, O_NONBLOCK);
    }
  }
  ~Child() {
    if (pid_ > 0 && grace_ > Seconds(0)) ask_to_end();
    finish();
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// Leaves the child unreaped, so that its group's number cannot be reused before the kill.
  bool has_ended() const {
    siginfo_t info{};
    return waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
  }

  /// Not for reading the terminal, which nothing would ever end.
  bool is_suspended() const {
    siginfo_t info{};
    return waitid(P_PID, pid_, &info, WSTOPPED | WNOHANG | WNOWAIT) == 0 && info.si_pid != 0 &&
           (info.si_status == SIGSTOP || info.si_status == SIGTSTP);
  }

  void kill_group() const { kill(-pid_, SIGKILL); }

  /// Kills the group and returns the child's wait status.
  int finish() {
    int status = 0;
    if (const pid_t pid = std::exchange(pid_, -1); pid > 0) {
      kill(-pid, SIGKILL);
      kill(pid, SIGKILL);  // One that joined our group has none of its own.
      while (waitpid(pid, &status, 0) < 0 && errno == EINTR) {
      }
    }
    return status;
  }

  Pipe input;
  Pipe output;
  Pipe errors;

 private:
  void ask_to_end() {
    input.writer.reset();
    kill(-pid_, SIGTERM);
    for (const Stopwatch watch; !has_ended() && watch.elapsed() < grace_;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

  [[noreturn]] void become(const std::vector<char*>& arguments,
                           const std::vector<char*>& environment, const Pipe& failure) const {
    prctl(PR_SET_PDEATHSIG, grace_ > Seconds(0) ? SIGTERM : SIGKILL);
    std::signal(SIGPIPE, SIG_DFL);
    dup2(input.reader.get(), STDIN_FILENO);
    dup2(output.writer.get(), STDOUT_FILENO);
    dup2(errors.writer.get(), STDERR_FILENO);
    withhold_other_descriptors();
    execvpe(arguments.front(), arguments.data(), environment.data());
    const int error = errno;
    _exit(write(failure.writer.get(), &error, sizeof error) > 0 ? 127 : 126);
  }

  Seconds grace_;
  pid_t pid_ = -1;
};

void feed(Descriptor& pipe, std::string_view& unsent, bool stays_open) {
  if (pipe.get() < 0) return;
  const ssize_t count = write(pipe.get(), unsent.data(), unsent.size());
  if (count > 0) unsent.remove_prefix(count);
  if ((unsent.empty() && !stays_open) || (count < 0 && errno != EAGAIN && errno != EINTR))
    pipe.reset();
}

/// Returns whether anything arrived.
bool drain(Descriptor& pipe, std::string& text) {
  if (pipe.get() < 0) return false;
  std::array<char, 1 << 16> buffer;
  const ssize_t count = read(pipe.get(), buffer.data(), buffer.size());
  if (count > 0) text.append(buffer.data(), count);
  if (count == 0) pipe.reset();
  return count > 0;
}

}  // namespace

ProcessResult run_process(const ProcessRequest& request) {
  if (request.command.empty()) throw Error("the command is empty. Name a program to run.");
  // A child may exit without reading its input.
  std::signal(SIGPIPE, SIG_IGN);
  Child child(request);
  ProcessResult result;
  std::string_view unsent = request.input;
  const bool is_dialogue = request.is_ready_for_input != nullptr;
  std::size_t line_start = 0;
  Stopwatch turn;
  Seconds time_left = request.timeout;

  for (bool more = true; more;) {
    throw_if_stopped();
    if (request.cancel.stop_requested()) throw Stopped();
    const bool ended = child.has_ended();
    // A grandchild that goes on writing would keep the pipes from ever running dry.
    if (ended) child.kill_group();
    const bool may_feed = !is_dialogue || (!unsent.empty() && request.is_ready_for_input());
    std::array<pollfd, 3> pipes{{{may_feed ? child.input.writer.get() : -1, POLLOUT, 0},
                                 {child.output.reader.get(), POLLIN, 0},
                                 {child.errors.reader.get(), POLLIN, 0}}};
    const bool is_closing = child.output.reader.get() < 0;
    if (!ended) poll(pipes.data(), pipes.size(), is_closing ? 1 : kPollMilliseconds);
    if (!child.is_suspended()) time_left -= std::min(turn.elapsed(), kLongestTurn);
    turn = {};
    if (may_feed) feed(child.input.writer, unsent, is_dialogue);
    const std::size_t seen = result.output.size();
    const bool got_output = drain(child.output.reader, result.output);
    const bool got_errors = drain(child.errors.reader, result.errors);
    more = !ended || got_output || got_errors;

    if (result.errors.size() > kErrorTailBytes) {
      result.errors.erase(0, result.errors.size() - kErrorTailBytes);
    }
    for (auto end = result.output.find('\n', seen); request.on_line && end != std::string::npos;
         end = result.output.find('\n', line_start)) {
      request.on_line(std::string_view(result.output).substr(line_start, end - line_start),
                      time_left);
      line_start = end + 1;
    }
    const bool is_flooding = result.output.size() > request.output_limit_bytes;
    if (is_flooding || (more && time_left <= Seconds(0))) {
      result.end =
          is_flooding ? ProcessResult::End::too_much_output : ProcessResult::End::timed_out;
      return result;
    }
  }

  const int status = child.finish();
  result.end = WIFEXITED(status) ? ProcessResult::End::exited : ProcessResult::End::signalled;
  result.code = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
  return result;
}

bool names_key(std::string_view variable) {
  return variable.ends_with("_API_KEY") || variable.ends_with("AUTH_TOKEN") ||
         variable == "AWS_BEARER_TOKEN_BEDROCK" || variable == "AZURE_OPENAI_AD_TOKEN";
}

std::vector<std::string> environment_where(const std::function<bool(std::string_view name)>& keep) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (keep(variable.substr(0, variable.find('=')))) variables.emplace_back(variable);
  }
  return variables;
}

}  // namespace autokernel
