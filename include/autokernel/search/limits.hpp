#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <thread>

#include "autokernel/agent/allowance.hpp"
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
  bool branches = true;                   ///< Or every experiment changes the best kernel.
  Allowance allowance{.turns = 0};        ///< Of each experiment.
  Seconds waited{0};  ///< By this call before its search, for workers and a new baseline.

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
  awaiting_replies,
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

}  // namespace autokernel
