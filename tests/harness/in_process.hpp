#pragma once

#include "autokernel/judge/build.hpp"
#include "autokernel/measure/stages.hpp"
#include "harness/kernel_cases.hpp"

namespace autokernel {

/// A target on the CPU device in the test's own process, for checks that are shorter than a
/// judge's.
class InProcess {
 public:
  explicit InProcess(Target target, bool self_test = false)
      : target_(std::move(target)), options_{.self_test = self_test} {}

  const TargetKernels& kernels() const { return kernels_; }

  LoadedKernel load(const SourceTree& source) const {
    const KernelBuild build = build_kernel(target_, source, device_->machine(), {});
    if (build.verdict.outcome != Outcome::passed) throw Error("{}", build.verdict.compiler_log);
    return {kernels_, build.binaries};
  }

  /// At the public sizes and the target's kinds of hidden size. Throws Rejection.
  double check_listed_sizes(const LoadedKernel& kernel) const {
    return check_kernel(kernels_, {.kernel = &kernel, .seed = kSeed, .whole_domain = false},
                        [](const Stage&) {});
  }

 private:
  Target target_;
  JudgeOptions options_;
  std::unique_ptr<Device> device_ = open_cpu();
  TargetKernels kernels_{*device_, target_,
                         build_target(target_, device_->machine(), options_).runnable()};
};

}  // namespace autokernel
