#pragma once

#include <future>
#include <optional>
#include <string>

#include "autokernel/loop/lab.hpp"

namespace autokernel {

/// Profiles each new best kernel once, for as long as that works.
class Profiling {
 public:
  Profiling(Lab& lab, bool is_wanted);

  bool is_under_way() const { return result_.valid(); }

  /// Starts on the best kernel if that is due. Returns whether a prompt need wait no longer.
  bool is_settled();

  /// Records a finished profile, waiting at most `patience` for it.
  void collect(Seconds patience = Seconds(0));

  /// Needs a stop request to be quick.
  void abandon() { result_ = {}; }

 private:
  Lab& lab_;
  int failures_left_;
  std::optional<int> tried_id_;
  std::future<Profile> result_;
};

/// The rows of the prompt's table. Empty if the best kernel has no profile.
std::string profile_rows(const Run& run);

}  // namespace autokernel
