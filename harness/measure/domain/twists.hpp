#pragma once

#include <set>

#include "../workload.hpp"
#include "size_space.hpp"

// Hard values for every input of any target: the harness changes what the target filled in.
namespace autokernel {

class TwistDeck {
 public:
  /// `thresholds` are what the kernel compares floats with.
  TwistDeck(const Target& target, const std::set<float>& thresholds, std::uint64_t seed);

  /// The next twists of a deck that holds every kind once, and is shuffled when it runs out. A hand
  /// that is large enough starts with each whole input zero, negative, tiny and huge.
  std::vector<Twist> deal(const Case& size, int count);

  bool has_dealt_all() const { return dealt_ >= cards_.size(); }

 private:
  void add(Twist twist);

  std::size_t fields_;
  Dice dice_;
  std::vector<Twist> extremes_;
  std::vector<Twist> cards_;
  std::size_t dealt_ = 0;
};

/// Such as "part of x set to zero".
std::string describe_twist(const Twist& twist, const Target& target);

/// Runs a trial that has a twist. Throws Rejection.
///
/// Nobody has vouched that the operation is defined or well conditioned on such values. So wrong
/// values count only if the reference can judge them, many rows or the first or last are wrong, and
/// it happens again.
void run_twisted(const Workload& workload, const Workload::Calls& calls, const Trial& trial,
                 const Target& target);

}  // namespace autokernel
