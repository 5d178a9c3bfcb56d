#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "autokernel/support/stop.hpp"

namespace autokernel {

/// Limits on one call, not on the whole run.
struct Limits {
  double hours = 8;
  int experiments = 200;
  std::optional<double> budget_usd = 50;  ///< Unset where the cost is unknown.
  int repairs = 3;                        ///< Per experiment.
  int parallel = 1;                       ///< Experiments under way at once.
  int tune = 8;                           ///< Trials of the knobs that one change declares.
  bool profile = true;                    ///< Whether each new best kernel is profiled.
};

inline constexpr int kMostParallel = 64;
inline constexpr int kModelFailuresInARow = 4;

enum class Ending {
  hours,
  experiments,
  budget,
  out_of_replies,
  out_of_knob_values,
  model_failures,  ///< kModelFailuresInARow experiments were refused or model_error.
  interrupted,
};

/// Measures one call against its limits. When the time is up it requests a stop, which it
/// withdraws when it is destroyed.
class Meter {
 public:
  explicit Meter(const Limits& limits);
  ~Meter();
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;

  void count_experiment() { ++experiments_; }
  void count_reply(double cost_usd, Seconds took);
  /// For a cost that says nothing about the next reply's.
  void count_chore(double cost_usd) { spent_usd_ += cost_usd; }
  double spent_usd() const { return spent_usd_; }

  /// The limit that one more experiment would pass, beside those under way.
  std::optional<Ending> bars_experiment(int under_way) const;

  /// The limit that one more request is likely to pass, beside those in flight.
  std::optional<Ending> bars_request(int in_flight) const;

  /// What a stop request means.
  Ending cause_of_stop() const { return has_rung_ ? Ending::hours : Ending::interrupted; }

 private:
  Seconds time_left() const { return Seconds(limits_.hours * 3600) - watch_.elapsed(); }

  Limits limits_;
  Stopwatch watch_;
  int experiments_ = 0;
  double spent_usd_ = 0;
  std::optional<double> dearest_reply_usd_;
  Seconds reply_time_{0};
  std::atomic<bool> has_rung_ = false;
  std::jthread alarm_;
};

}  // namespace autokernel
