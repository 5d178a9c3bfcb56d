#pragma once

#include <optional>

#include "autokernel/lab/lab.hpp"

namespace autokernel {

/// Profiles each new best kernel once, for as long as that works.
class Profiling {
 public:
  Profiling(Lab& lab, bool is_wanted);

  bool is_under_way() const { return is_under_way_; }
  bool is_due() const;
  void profile_best();

 private:
  Lab& lab_;
  int failures_left_;
  std::optional<int> tried_id_;
  bool is_under_way_ = false;
};

}  // namespace autokernel
