#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <optional>

namespace autokernel {

struct Spend {
  double usd = 0;
  double estimated_usd = 0;  ///< The part of `usd` that no server confirmed.
};

/// A ceiling on dollars. A request reserves the most that it can cost before it is sent, and
/// settles once its cost is known. Any thread may use it.
class Budget {
 public:
  /// Is told what a kill would leave spent, before the money is at risk. It may throw.
  using Recorder = std::function<void(const Spend&)>;

  /// Money set aside for one request. Unless it is settled, all of it counts as spent.
  class Reservation {
   public:
    /// Waits for other requests to settle until `most_usd` is free. With none left to wait for, it
    /// takes what there is if that is `least_usd` or more, and else is refused. Throws Stopped.
    Reservation(Budget& budget, double least_usd, double most_usd);
    ~Reservation();
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;

    bool is_granted() const { return held_.has_value(); }
    double usd() const { return *held_.value(); }
    void settle(double cost_usd, bool is_estimate);

   private:
    Budget& budget_;
    std::optional<std::list<double>::iterator> held_;
  };

  explicit Budget(std::optional<double> limit_usd = {}, Spend spent = {}, Recorder record = {});

  /// Without what is reserved.
  Spend spent() const;

  /// Whether a request is waiting for others to settle.
  bool has_queue() const;

 private:
  Spend at_risk() const;

  std::optional<double> limit_usd_;
  Spend spent_;
  Recorder record_;
  std::list<double> reserved_usd_;
  /// The dearest request that cost more than it reserved: its server ignores the cap or the price.
  double overrun_usd_ = 0;
  int waiting_ = 0;
  mutable std::mutex mutex_;
  std::condition_variable settled_;
};

}  // namespace autokernel
