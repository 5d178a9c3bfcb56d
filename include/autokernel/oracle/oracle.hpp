#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "autokernel/backend/device.hpp"
#include "autokernel/core/verdict.hpp"

namespace autokernel {

/// A size, with what the target says about it.
struct Case {
  std::string label;  ///< Safe to show to a model.
  ak::SizeFields fields{};
  int multiprocessors = 0;  ///< What the kernel's plan is told.
  ak::DescribeResult described{};
  std::vector<double> scalars;  ///< In the order of Target::scalars; empty for their defaults.

  std::string problem_bytes() const {
    return bytes_of(described.problem).substr(0, described.problem_bytes);
  }
};

/// What is right for a target: all that the harness knows of an operation beyond its target.json.
class Oracle {
 public:
  virtual ~Oracle() = default;

  /// Sets `described` from the fields.
  virtual void describe(std::vector<Case>& cases) const = 0;

  /// Draws one of Target::hidden_sizes. `small` asks for a size that the CPU device can run.
  virtual ak::SizeFields hidden_size(int kind, std::uint64_t seed, bool small) const = 0;

  /// These two are queued on the device, and work on the first `copies` of the trial's tensors.
  virtual void fill_inputs(const ak::TrialRequest& trial, int copies) const = 0;
  virtual void compare_outputs(const ak::TrialRequest& trial, int copies) const = 0;

  /// A slow reference looks at only one of many copies, unless it is asked by this.
  virtual void compare_every_copy(const ak::TrialRequest& trial, int copies) const {
    compare_outputs(trial, copies);
  }

  /// For a reference that can stand in for a kernel: the worst error of its own results. Throws
  /// Rejection if it would accept wrong ones.
  virtual double test_itself(const Case& /*size*/, std::uint64_t /*seed*/) const { return 0; }

  /// For a reference that may fail: at which sizes it has judged so far, and how it failed at
  /// others.
  virtual void note_coverage(Verdict& /*verdict*/) const {}

  /// What no right kernel can avoid reading and writing, where the description only estimates that.
  virtual double least_bytes(const Case& size, std::uint64_t /*seed*/) const {
    return size.described.description.bytes;
  }
};

}  // namespace autokernel
