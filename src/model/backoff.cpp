#include "autokernel/model/backoff.hpp"

#include <algorithm>
#include <cmath>

namespace autokernel::model {
namespace {

constexpr Seconds kFirstWait{0.5};
constexpr Seconds kLongestOwnWait{120};
constexpr Seconds kLongestAskedWait{3600};
constexpr int kTrustedTries = 3;

}  // namespace

std::optional<Seconds> Backoff::wait_after(const Outcome& outcome) {
  if (outcome.ending == Ending::broken && ++broken_tries_ >= kBrokenTries) return std::nullopt;
  if (time_left_ <= Seconds(0)) return std::nullopt;

  // The jitter keeps parallel requests from coming back together.
  const double jitter = std::uniform_real_distribution(0.75, 1.0)(random_);
  Seconds wait = std::min(kFirstWait * std::exp2(tries_++), kLongestOwnWait) * jitter;
  if (outcome.retry_after) {
    const Seconds asked = std::min(*outcome.retry_after, kLongestAskedWait);
    // A server that keeps asking for no wait at all must not be hammered.
    wait = tries_ <= kTrustedTries ? asked : std::max(asked, wait);
  }
  time_left_ -= wait;
  return wait;
}

}  // namespace autokernel::model
