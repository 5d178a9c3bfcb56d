#include "meter.hpp"

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

NightCount present_night(const Account& account) {
  NightCount night = read_night(account);
  if (night.is_under_way) return night;
  return {.is_under_way = true, .earlier_usd = account_usage(account).cost_usd.value_or(0)};
}

}  // namespace

Alarm::Alarm(Seconds time, std::function<void()> tick)
    : thread_([this, time, tick = std::move(tick)](const std::stop_token& dismissal) {
        std::mutex mutex;
        std::unique_lock lock(mutex);
        std::condition_variable_any wakeup;
        for (const Stopwatch watch; watch.elapsed() < time;) {
          const Seconds slice = std::clamp(watch.elapsed() / 20, Seconds(0.2), Seconds(10));
          wakeup.wait_for(lock, dismissal, std::min(slice, time - watch.elapsed()),
                          [] { return false; });
          if (dismissal.stop_requested()) return;
          if (tick) tick();
        }
        has_rung_ = !stop_requested();
        request_stop();
      }) {}

Alarm::~Alarm() {
  thread_.request_stop();
  thread_.join();
  if (has_rung_) withdraw_stop();
}

Meter::Meter(const Account& account, const Limits& limits)
    : folder_(account.folder),
      limits_(limits),
      night_(present_night(account)),
      earlier_(Seconds(night_.seconds) + limits.waited),
      budget_(limits.budget_usd, {night_.usd, night_.estimated_usd},
              [this](const Spend& at_risk) { save(at_risk); }),
      alarm_(time_left(), [this] { save_time(); }) {}

Meter::~Meter() {
  save_time();
}

void Meter::count_reply(const std::string& settings_hash, const std::string& model, Seconds took) {
  ++replies_;
  // A reply that took longer has sat out an outage, which says nothing about the next one.
  quickest_reply_ = std::min(took, quickest_reply_.value_or(Seconds(600)));
  std::unique_lock lock(mutex_);
  night_.model = model;
  if (std::exchange(night_.answered_by, settings_hash) == settings_hash) return;
  lock.unlock();
  save_time();
}

Finally Meter::begin_experiment() {
  ++under_way_;
  return Finally([this] { --under_way_; });
}

std::optional<Ending> Meter::bars_experiment(int taking_over) const {
  if (experiments_ + under_way_ - taking_over >= limits_.experiments) return Ending::experiments;
  if (time_left() <= Seconds(0)) return Ending::hours;
  return std::nullopt;
}

void Meter::save(const std::optional<Spend>& at_risk) {
  // Such a call spends nothing, and neither starts a night nor uses one up.
  if (limits_.experiments == 0) return;
  const std::lock_guard lock(mutex_);
  NightCount night = night_;
  night.seconds = (earlier_ + watch_.elapsed()).count();
  if (at_risk) {
    night.usd = at_risk->usd;
    night.estimated_usd = at_risk->estimated_usd;
  }
  write_night(folder_, night);
  night_ = night;
}

void Meter::save_time() {
  try {
    save(std::nullopt);
  } catch (const Error&) {
    return;  // A full disk stops the run at its next record or reservation.
  }
}

}  // namespace autokernel
