#pragma once

#include <future>

#include "autokernel/loop/lab.hpp"

namespace autokernel {

/// A changed kernel that is being judged, rebased onto the best kernel where that merges. If it
/// wins against a parent that was overtaken meanwhile, or its parent proves wrong, it is rebased
/// and judged again.
class Contender {
 public:
  /// `origin` is the experiment, once the best, that the change stems from.
  Contender(Lab& lab, int origin, SourceTree kernel);

  /// Waits at most `patience`. Once this holds, a winner must be recorded before any other.
  bool has_verdict(Seconds patience = Seconds(0));

  /// Writes the verdict, and what follows from it, into the experiment.
  void report(Experiment& draft) const;

  int origin() const { return origin_; }
  const SourceTree& kernel() const { return kernel_; }

 private:
  void start();

  Lab& lab_;
  int origin_;
  SourceTree kernel_;
  std::optional<int> base_;  ///< The first origin that was overtaken.
  int parent_ = 0;
  std::future<Verdict> pending_;
  Verdict verdict_;
};

}  // namespace autokernel
