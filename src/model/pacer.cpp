#include "pacer.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace autokernel::model {
namespace {

// In seconds.
constexpr double kFirstWait = 0.5;
constexpr double kLongestFreeWait = 120;
constexpr double kLongestBilledWait = 1800;
constexpr double kLongestAskedWait = 3600;
constexpr double kHeadStart = 10;  ///< A try that lasts this long shows that the server works.

}  // namespace

int Pacer::await_turn() {
  std::unique_lock lock(mutex_);
  const auto left = [&] { return std::max(next_turn_, quiet_until_) - watch_.elapsed(); };
  for (; left() > Seconds(0); throw_if_stopped()) {
    changed_.wait_for(lock, std::min(left(), Seconds(0.1)));  // A signal cannot notify.
  }
  next_turn_ = watch_.elapsed() + (std::exchange(is_wary_, false) ? kHeadStart : 0) * unit_;
  return tickets_;
}

void Pacer::succeed() {
  const std::lock_guard lock(mutex_);
  is_wary_ = false;
  failures_ = 0;
  next_turn_ = {};
  changed_.notify_all();
}

Seconds Pacer::fail(int ticket, std::optional<Seconds> asked_wait, bool was_billed) {
  const std::lock_guard lock(mutex_);
  const Seconds now = watch_.elapsed();
  if (asked_wait) {
    quiet_until_ =
        std::max(quiet_until_, now + std::min(asked_wait->count(), kLongestAskedWait) * unit_);
  }
  if (ticket == tickets_) {
    ++tickets_;
    // The jitter keeps runs that share a server from coming back together.
    const double wait = std::min(kFirstWait * std::exp2(failures_++),
                                 was_billed ? kLongestBilledWait : kLongestFreeWait) *
                        std::uniform_real_distribution(0.75, 1.0)(random_);
    // A server that keeps asking for no wait at all must not be hammered.
    next_turn_ = now + (asked_wait && failures_ <= 3 ? 0 : wait) * unit_;
    is_wary_ = true;
  }
  return std::max({next_turn_, quiet_until_, now}) - now;
}

}  // namespace autokernel::model
