#pragma once

#include <optional>
#include <random>

#include "autokernel/model/outcome.hpp"

namespace autokernel::model {

/// Decides whether one request is tried again, and after how long.
class Backoff {
 public:
  /// Each broken try may be billed, so a request gets few of them.
  static constexpr int kBrokenTries = 5;

  explicit Backoff(Seconds outage_limit) : time_left_(outage_limit) {}

  /// The wait after an unavailable or broken try; unset when it is time to give up.
  std::optional<Seconds> wait_after(const Outcome& outcome);

 private:
  Seconds time_left_;
  int tries_ = 0;
  int broken_tries_ = 0;
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace autokernel::model
