#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/support/stop.hpp"

namespace autokernel {

struct ProcessRequest {
  std::vector<std::string> command;      ///< Run without a shell; the first word is sought on PATH.
  std::vector<std::string> environment;  ///< NAME=value. The child gets nothing else.
  std::string input;
  Seconds timeout{600};  ///< Time for which we or the child are suspended does not count.
  std::size_t output_limit_bytes = 64 << 20;
  /// Sees each complete line of standard output and may reset the time that is left.
  std::function<void(std::string_view line, Seconds& time_left)> on_line;
  bool joins_our_group = false;  ///< So that whoever kills our group kills all that it starts.
  /// If set, `input` is held back until this holds, and the pipe stays open after it: the child can
  /// take its closing as the sign that we have gone.
  std::function<bool()> is_ready_for_input;
  Seconds grace{0};  ///< If above 0, a child is ended by SIGTERM, and killed only this much later.
  bool without_terminal = false;  ///< So that a prompt for a password fails instead of hanging.
  std::stop_token cancel;         ///< Ends this child as a stop request does.
};

struct ProcessResult {
  enum class End { exited, signalled, timed_out, too_much_output };
  End end = End::exited;
  int code = 0;  ///< The exit code, or the signal's number.
  std::string output;
  std::string errors;  ///< The last 64 KiB of standard error.

  bool succeeded() const { return end == End::exited && code == 0; }
};

/// Runs a child in a process group of its own, which is killed before this returns. The child dies
/// with the calling thread. Throws Error if it cannot be started, and Stopped.
ProcessResult run_process(const ProcessRequest& request);

/// Whether a variable of this name holds a key to a model, be it an API's or a subscription's.
bool names_key(std::string_view variable);

/// This process's variables whose names `keep` accepts, as NAME=value.
std::vector<std::string> environment_where(const std::function<bool(std::string_view name)>& keep);

}  // namespace autokernel
