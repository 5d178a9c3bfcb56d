#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <random>

#include "autokernel/support/stop.hpp"

namespace autokernel::model {

/// Spaces out the tries that all threads make at one server. While it fails they go one at a time,
/// since each may be billed.
class Pacer {
 public:
  /// `unit` is a second, except in tests.
  explicit Pacer(Seconds unit) : unit_(unit) {}

  /// Waits for this thread's turn, and returns a ticket for `fail`. Throws Stopped.
  int await_turn();

  void succeed();

  /// Returns the time until the next try. Tries that were in flight together count as one failure.
  Seconds fail(int ticket, std::optional<Seconds> asked_wait, bool was_billed);

 private:
  Seconds unit_;
  bool is_wary_ = true;     ///< The next try gets a head start. The first one fills the cache.
  int failures_ = 0;        ///< In a row.
  int tickets_ = 0;         ///< Changes with each failure that counts.
  Seconds next_turn_{0};    ///< On the watch.
  Seconds quiet_until_{0};  ///< As the server asked, which even a success does not lift.
  Stopwatch watch_;
  std::minstd_rand random_{std::random_device()()};
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace autokernel::model
