#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <utility>

#include "autokernel/support/stop.hpp"

namespace autokernel {

/// Acts when its scope ends, however it ends.
class Finally {
 public:
  explicit Finally(std::function<void()> action) : action_(std::move(action)) {}
  ~Finally() { action_(); }
  Finally(const Finally&) = delete;
  Finally& operator=(const Finally&) = delete;

 private:
  std::function<void()> action_;
};

/// The one lock of a run's threads. A thread holds it except while it waits, so all that it does
/// between two waits is one step to the others. After a wait, a reference into the Run may dangle.
class Baton {
 public:
  void lock() { mutex_.lock(); }
  void unlock() {
    passed_.notify_all();
    mutex_.unlock();
  }

  /// For a wait on the outside world, such as a model or a card.
  template <typename Wait>
  auto without(const Wait& wait) {
    unlock();
    const Finally take_back([this] { lock(); });
    return wait();
  }

  /// For something that another of the threads will do.
  void wait_until(const std::function<bool()>& holds) {
    passed_.notify_all();
    passed_.wait(mutex_, holds);
  }

  /// Until another of the threads has taken a step.
  void wait_at_most(Seconds time) {
    passed_.notify_all();
    passed_.wait_for(mutex_, time);
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any passed_;
};

/// Calls `join` under a stop request, since nothing else ends a request or a verdict early.
inline void stop_threads(const std::function<void()>& join) {
  const bool was_stopped = stop_requested();
  request_stop();
  join();
  if (!was_stopped) withdraw_stop();
}

}  // namespace autokernel
