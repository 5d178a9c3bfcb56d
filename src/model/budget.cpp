#include "autokernel/model/budget.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "autokernel/support/error.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {

Budget::Budget(std::optional<double> limit_usd, Spend spent, Recorder record)
    : limit_usd_(limit_usd), spent_(spent), record_(std::move(record)) {}

Spend Budget::spent() const {
  const std::lock_guard lock(mutex_);
  return spent_;
}

bool Budget::has_queue() const {
  const std::lock_guard lock(mutex_);
  return waiting_ > 0;
}

Spend Budget::at_risk() const {
  const double reserved = std::accumulate(reserved_usd_.begin(), reserved_usd_.end(), 0.0);
  return {spent_.usd + reserved, spent_.estimated_usd + reserved};
}

Budget::Reservation::Reservation(Budget& budget, double least_usd, double most_usd)
    : budget_(budget) {
  std::unique_lock lock(budget.mutex_);
  const auto free_usd = [&] {
    return budget.limit_usd_.value_or(std::numeric_limits<double>::max()) - budget.at_risk().usd;
  };
  const auto wanted_usd = [&] { return std::max(most_usd, budget.overrun_usd_); };
  for (throw_if_stopped(); free_usd() < wanted_usd() && !budget.reserved_usd_.empty();
       throw_if_stopped()) {
    ++budget.waiting_;
    budget.settled_.wait_for(lock, Seconds(0.05));
    --budget.waiting_;
  }
  if (free_usd() < std::max(least_usd, budget.overrun_usd_)) return;

  const double usd = std::min(wanted_usd(), free_usd());
  const Spend before = budget.at_risk();
  if (budget.record_) budget.record_({before.usd + usd, before.estimated_usd + usd});
  held_ = budget.reserved_usd_.insert(budget.reserved_usd_.end(), usd);
}

Budget::Reservation::~Reservation() {
  if (held_) settle(**held_, true);
}

void Budget::Reservation::settle(double cost_usd, bool is_estimate) {
  if (!held_) return;
  const std::lock_guard lock(budget_.mutex_);
  constexpr double kRoundingUsd = 1e-9;
  if (cost_usd > **held_ + kRoundingUsd)
    budget_.overrun_usd_ = std::max(budget_.overrun_usd_, cost_usd);
  budget_.reserved_usd_.erase(*held_);
  held_.reset();
  budget_.spent_.usd += cost_usd;
  if (is_estimate) budget_.spent_.estimated_usd += cost_usd;
  budget_.settled_.notify_all();
  try {
    if (budget_.record_) budget_.record_(budget_.at_risk());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The reservation stays on record, and the reply must not be lost over this.
  }
}

}  // namespace autokernel
