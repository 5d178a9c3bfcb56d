#pragma once

#include <chrono>
#include <exception>

namespace autokernel {

using Seconds = std::chrono::duration<double>;

/// Unwinds whatever was waiting when a stop was requested.
class Stopped : public std::exception {
 public:
  const char* what() const noexcept override { return "stopped"; }
};

/// Makes SIGINT, SIGTERM and SIGHUP request a stop, and ignores SIGPIPE.
void stop_on_signals();

/// Safe from any thread.
void request_stop();
/// A signal's request cannot be withdrawn.
void withdraw_stop();
bool stop_requested();
void throw_if_stopped();

/// Sleeps, throwing Stopped soon after a stop is requested.
void sleep_unless_stopped(Seconds duration);

class Stopwatch {
 public:
  Seconds elapsed() const { return std::chrono::steady_clock::now() - start_; }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace autokernel
