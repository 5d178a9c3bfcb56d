#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "autokernel/model/budget.hpp"
#include "autokernel/store/night.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {

/// Hours and dollars limit a night, and experiments one call.
struct Limits {
  double hours = 8;
  int experiments = 200;
  std::optional<double> budget_usd = 50;  ///< Unset for a provider that reports no cost.
  int repairs = 3;                        ///< Per experiment.
  int parallel = 1;                       ///< Experiments under way at once.
  int tune = 8;                           ///< Trials of the knobs that one change declares.
  bool profile = true;                    ///< Whether each new best kernel is profiled.

  Seconds time() const { return Seconds(hours * 3600); }
};

inline constexpr int kMostParallel = 64;
inline constexpr int kModelFailuresInARow = 4;

enum class Ending {
  // The night is over.
  hours,
  experiments,
  budget,
  out_of_replies,
  out_of_knob_values,
  // The same command continues it.
  model_failures,  ///< The first kModelFailuresInARow experiments were refused or model_error.
  interrupted,
};

/// Requests a stop when its time is up, and withdraws that when it is destroyed.
class Alarm {
 public:
  /// Until then, its thread calls `tick` at least every 10 s.
  explicit Alarm(Seconds time, std::function<void()> tick = {});
  ~Alarm();
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;

  bool has_rung() const { return has_rung_; }

 private:
  std::atomic<bool> has_rung_ = false;
  std::jthread thread_;
};

/// Continues the run's night or starts one, measures it against the limits, and keeps night.json
/// current. When the time is up it requests a stop.
class Meter {
 public:
  Meter(const Run& run, const Limits& limits);
  ~Meter();
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;

  Budget& budget() { return budget_; }

  void count_experiment() { ++experiments_; }
  /// For a whole reply from the provider whose settings have this hash.
  void count_reply(const std::string& settings_hash, Seconds took);

  /// The limit that one more experiment would pass, beside those under way.
  std::optional<Ending> bars_experiment(int under_way) const;

  /// Whether a reply as quick as the quickest so far would arrive in time.
  bool has_time_for_reply() const { return time_left() > quickest_reply_.value_or(Seconds(0)); }

  /// What a stop request means.
  Ending cause_of_stop() const { return alarm_.has_rung() ? Ending::hours : Ending::interrupted; }

 private:
  Seconds time_left() const { return limits_.time() - earlier_ - watch_.elapsed(); }
  void save(const std::optional<Spend>& at_risk);
  void save_time();

  fs::path folder_;
  Limits limits_;
  std::mutex mutex_;  ///< Guards night_.
  NightCount night_;
  Seconds earlier_;  ///< Of this night, in other calls.
  Stopwatch watch_;
  int experiments_ = 0;
  std::optional<Seconds> quickest_reply_;
  Budget budget_;
  Alarm alarm_;
};

}  // namespace autokernel
