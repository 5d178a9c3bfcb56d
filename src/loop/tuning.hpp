#pragma once

#include <future>
#include <memory>

#include "contender.hpp"

namespace autokernel {

/// Tries other values for the knobs that a promising experiment declared, in unrecorded comparisons
/// that take one worker at a time. Values that beat the experiment's own become an experiment.
class Tuning {
 public:
  /// Null if there is nothing to tune.
  static std::unique_ptr<Tuning> start(Lab& lab, int id, int trials);

  Tuning(Lab& lab, const Experiment& experiment, SourceTree kernel, std::future<SourceTree> leader);

  /// Waits at most `patience`. Once this holds, `record` must follow at once.
  bool is_over(Seconds patience = Seconds(0));

  /// Returns whether there was anything to record.
  bool record();

 private:
  Lab& lab_;
  int id_;
  int origin_;
  SourceTree kernel_;
  Experiment draft_;
  Stopwatch watch_;
  std::future<SourceTree> leader_;
  std::optional<Contender> contender_;
};

}  // namespace autokernel
