#pragma once

#include <functional>

#include "autokernel/harness/build.hpp"

namespace autokernel {

/// nvcc orders instructions differently from NVRTC, so a race or a compiler's fault can show in an
/// export alone. This checks nvcc's build. What it is given must outlive it.
class ExportCheck {
 public:
  /// Runs the checks on a device. Throws Rejection.
  using Checker = std::function<void(const Binaries&)>;

  ExportCheck(const Target& target, const Machine& machine, const JudgeOptions& options)
      : target_(target), machine_(machine), options_(options) {}

  /// Sets the verdict's `export_check`, or throws Rejection. `parent` may be null.
  void run(const SourceTree& kernel, const SourceTree* parent, const Checker& check,
           Verdict& verdict) const;

 private:
  KernelBuild build(const SourceTree& kernel) const;

  const Target& target_;
  const Machine& machine_;
  const JudgeOptions& options_;
};

}  // namespace autokernel
