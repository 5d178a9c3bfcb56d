#include "autokernel/support/stop.hpp"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

namespace autokernel {
namespace {

std::atomic<bool> stop_flag = false;
std::atomic<bool> was_signalled = false;

}  // namespace

void stop_on_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // Under nohup a hang-up stays ignored.
    if (std::signal(number, [](int) { was_signalled = true; }) == SIG_IGN && number == SIGHUP) {
      std::signal(number, SIG_IGN);
    }
  }
  // The write then fails, and its error says what to do.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
}

void request_stop() {
  stop_flag = true;
}

void withdraw_stop() {
  stop_flag = false;
}

bool stop_requested() {
  return stop_flag || was_signalled;
}

void throw_if_stopped() {
  if (stop_requested()) throw Stopped();
}

void sleep_unless_stopped(Seconds duration) {
  constexpr Seconds kSlice{0.05};
  const Stopwatch watch;
  for (throw_if_stopped(); watch.elapsed() < duration; throw_if_stopped()) {
    std::this_thread::sleep_for(std::min(kSlice, duration - watch.elapsed()));
  }
}

}  // namespace autokernel
