#pragma once

#include <algorithm>
#include <mutex>
#include <optional>
#include <string>

#include "autokernel/lab/baton.hpp"
#include "autokernel/model/budget.hpp"
#include "autokernel/search/limits.hpp"
#include "autokernel/store/night.hpp"

namespace autokernel {

/// Continues the account's night or starts one, measures it against the limits, and keeps
/// night.json current. When the time is up it requests a stop.
class Meter {
 public:
  Meter(const Account& account, const Limits& limits);
  ~Meter();
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;

  Budget& budget() { return budget_; }

  /// It is under way for as long as the result lives.
  Finally begin_experiment();
  /// On all targets.
  int under_way() const { return under_way_; }
  /// It awaits a reply that a later call will find, and stays under way till then.
  void park_experiment() {
    ++parked_;
    ++under_way_;
  }
  int parked() const { return parked_; }
  void count_experiment() { ++experiments_; }
  /// For a whole reply from the provider whose settings have this hash.
  void count_reply(const std::string& settings_hash, const std::string& model, Seconds took);

  /// The limit that one more experiment would pass, beside those under way. It takes the place of
  /// `taking_over` of them.
  std::optional<Ending> bars_experiment(int taking_over = 0) const;

  /// The whole ones of this call, on all targets.
  int replies() const { return replies_; }

  /// Whether a reply as quick as the quickest so far would arrive in time.
  bool has_time_for_reply() const { return time_left() > quickest_reply_.value_or(Seconds(0)); }

  /// Whether a conversation should come to its end.
  bool is_time_short() const { return time_left() < std::min(limits_.time() / 10, Seconds(600)); }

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
  Seconds earlier_;  ///< Of this night, before the search.
  Stopwatch watch_;
  int replies_ = 0;
  int experiments_ = 0;
  int under_way_ = 0;
  int parked_ = 0;
  std::optional<Seconds> quickest_reply_;
  Budget budget_;
  Alarm alarm_;
};

}  // namespace autokernel
