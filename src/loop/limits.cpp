#include "autokernel/loop/limits.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>

namespace autokernel {
namespace {

// A reply that took longer has sat out an outage, which says nothing about the next one.
constexpr Seconds kLongestExpectedReply{600};

}  // namespace

Meter::Meter(const Limits& limits) : limits_(limits) {
  alarm_ = std::jthread([this](const std::stop_token& dismissal) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any wakeup;
    while (time_left() > Seconds(0)) {
      // In slices, since the clock cannot count as far as --hours can.
      wakeup.wait_for(lock, dismissal, std::min(time_left(), Seconds(3600)), [] { return false; });
      if (dismissal.stop_requested()) return;
    }
    has_rung_ = !stop_requested();
    request_stop();
  });
}

Meter::~Meter() {
  alarm_.request_stop();
  alarm_.join();
  if (has_rung_) withdraw_stop();
}

void Meter::count_reply(double cost_usd, Seconds took) {
  spent_usd_ += cost_usd;
  dearest_reply_usd_ = std::max(dearest_reply_usd_.value_or(0), cost_usd);
  reply_time_ = std::min(took, kLongestExpectedReply);
}

std::optional<Ending> Meter::bars_experiment(int under_way) const {
  if (experiments_ + under_way >= limits_.experiments) return Ending::experiments;
  if (time_left() <= Seconds(0)) return Ending::hours;
  return std::nullopt;
}

std::optional<Ending> Meter::bars_request(int in_flight) const {
  if (time_left() <= reply_time_) return Ending::hours;
  if (!limits_.budget_usd) return std::nullopt;
  // The first request goes alone, to learn the price. It also fills the provider's cache.
  const bool fits = dearest_reply_usd_
                        ? spent_usd_ + (in_flight + 1) * *dearest_reply_usd_ <= *limits_.budget_usd
                        : in_flight == 0;
  return fits ? std::nullopt : std::optional(Ending::budget);
}

}  // namespace autokernel
