#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/kernel/plan.hpp"

// A kernel's paths change where it compares something that follows from the size. This works those
// comparisons out from the PTX, for any size and without running anything. It only guides the
// choice of sizes to check, so what it cannot follow it leaves out.
namespace autokernel {

/// One comparison, as the first thread of the last block meets it.
struct Comparison {
  std::uint32_t site = 0;  ///< Unique in the module.
  std::int64_t gap = 0;    ///< Left minus right, so the outcome changes near 0.
  bool holds = false;
  bool decides = true;  ///< False for a boundary that has no outcome of its own.
};

namespace ptx_integers {
class Routine;
}

class KernelComparisons {
 public:
  explicit KernelComparisons(std::string_view ptx);
  ~KernelComparisons();

  /// Appends those of one launch, in the order of the code. `argument` is its first parameter.
  void evaluate(const std::string& kernel, const ak::LaunchConfig& config,
                std::string_view argument, std::vector<Comparison>& comparisons) const;

  /// What the code compares anything with, loop counters and data included.
  const std::set<std::int64_t>& integers() const { return integers_; }
  const std::set<float>& floats() const { return floats_; }

  /// Whether any path depends on a float, and so on the data.
  bool branches_on_values() const { return branches_on_values_; }

 private:
  std::vector<ptx_integers::Routine> routines_;
  std::map<std::string, std::size_t> routine_of_;
  std::set<std::int64_t> integers_;
  std::set<float> floats_;
  bool branches_on_values_ = false;
};

}  // namespace autokernel
