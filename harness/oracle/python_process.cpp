#include "autokernel/oracle/python_process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

// As channel.py expects them.
constexpr int kSocketDescriptor = 3;
constexpr int kMemoryDescriptor = 4;

/// Above those that the child is given, so that giving it one cannot replace another.
int out_of_the_way(int descriptor) {
  const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, kMemoryDescriptor + 1);
  if (moved < 0) throw Error("cannot connect to Python. Raise the limit on open files.");
  close(descriptor);
  return moved;
}

}  // namespace

std::string torch_device(DeviceId device) {
  return device.is_cpu() ? "cpu" : fmt::format("cuda:{}", device.index);
}

void require_python_consent(const std::string& python) {
  if (python.empty()) {
    throw Error(
        "the target holds Python code that you have not chosen to run, and it would run with your "
        "rights. Read its .py files, then pass --allow-host-code to accept that.");
  }
}

PythonProcess::PythonProcess(const std::string& python, const std::string& module,
                             const SourceTree& files)
    : python_(python) {
  require_python_consent(python);
  const fs::path target = folder_.path() / "target";
  fs::create_directories(target);
  for (const auto& [name, text] : files) write_file(target / name, text);
  for (const auto& [name, text] : embedded_tree("src/torch")) {
    write_file(folder_.path() / "program" / name, text);
  }

  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  socket_ = out_of_the_way(ends[0]);
  const int far_end = out_of_the_way(ends[1]);
  memory_file_ = out_of_the_way(memfd_create("tensors", MFD_CLOEXEC));
  const fs::path log = folder_.path() / "log";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, far_end, kSocketDescriptor);
  posix_spawn_file_actions_adddup2(&actions, memory_file_, kMemoryDescriptor);
  // With a folder as its program, Python imports nothing from the current one.
  const fs::path program = folder_.path() / "program";
  const std::array<const char*, 5> words{python.c_str(), program.c_str(), module.c_str(),
                                         target.c_str(), nullptr};
  const int error = posix_spawnp(&pid_, words[0], &actions, nullptr,
                                 const_cast<char* const*>(words.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(far_end);
  if (error == 0) return;
  close(socket_);
  close(memory_file_);
  throw Error("cannot start {}: {}. Name the Python that has your PyTorch with --python PATH.",
              single_line(python), std::strerror(error));
}

PythonProcess::~PythonProcess() {
  if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  munmap(memory_.data(), memory_.size());
  close(socket_);
  close(memory_file_);
}

nlohmann::json PythonProcess::ask(const nlohmann::json& request) {
  const std::string question =
      request.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace) + '\n';
  for (std::string_view unsent = question; !unsent.empty();) {
    const ssize_t count = send(socket_, unsent.data(), unsent.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) report_end();
    if (count > 0) unsent.remove_prefix(count);
  }
  std::string line;
  for (std::array<char, 1 << 14> buffer; !line.ends_with('\n');) {
    const ssize_t count = recv(socket_, buffer.data(), buffer.size(), 0);
    if (count == 0 || (count < 0 && errno != EINTR)) report_end();
    if (count > 0) line.append(buffer.data(), count);
  }
  nlohmann::json answer = nlohmann::json::parse(line);
  if (answer.contains("error")) throw Error("{}", single_line(answer["error"].get<std::string>()));
  return answer;
}

void PythonProcess::report_end() {
  int status = 0;
  if (pid_ > 0) waitpid(std::exchange(pid_, -1), &status, 0);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
    throw Error(
        "Python was killed, most likely since the inputs are too large for this machine's memory. "
        "Choose smaller sizes with --shape or --set.");
  }
  const std::vector<std::string> log = split_lines(trim(read_file(folder_.path() / "log")));
  throw Error("{} ended without an answer ({}{}). It must be Python 3.10 or later, with PyTorch.",
              single_line(python_),
              WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                  : fmt::format("exit code {}", WEXITSTATUS(status)),
              log.empty() ? "" : ": " + shorten(single_line(log.back()), 300));
}

std::span<char> PythonProcess::shared_memory(std::size_t bytes) {
  if (bytes <= memory_.size()) return memory_;
  munmap(memory_.data(), memory_.size());
  memory_ = {};
  void* begin = ftruncate(memory_file_, static_cast<off_t>(bytes)) != 0
                    ? MAP_FAILED
                    : mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory_file_, 0);
  if (begin == MAP_FAILED) {
    throw Error("cannot share {} bytes of tensors with Python: {}. Choose smaller sizes.", bytes,
                std::strerror(errno));
  }
  return memory_ = {static_cast<char*>(begin), bytes};
}

}  // namespace autokernel
