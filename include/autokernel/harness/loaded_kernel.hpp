#pragma once

#include <map>
#include <memory>
#include <string>

#include "autokernel/harness/cubin.hpp"
#include "autokernel/harness/target_kernels.hpp"
#include "autokernel/harness/verdict.hpp"

namespace autokernel {

inline constexpr const char* kPlanKernel = "autokernel_plan";

/// Compiled code. The CPU device runs `host_library`, and the cubin is still what is inspected.
struct Binaries {
  std::string cubin;
  std::string host_library;
  std::string ptx;  ///< What the cubin was assembled from.

  const std::string& runnable() const { return host_library.empty() ? cubin : host_library; }
};

std::string launch_name(const ak::Launch& launch);

/// Throws Rejection, naming the field, unless `plan` is one that may be run on this case.
void validate_plan(const ak::Plan& plan, const CubinContents& cubin, const Case& size,
                   std::size_t tensors, const Machine& machine);

/// A candidate or its parent, loaded on a device.
class LoadedKernel {
 public:
  LoadedKernel(const TargetKernels& target, const Binaries& binaries);

  const Module* module() const { return module_.get(); }

  /// Runs the kernel's plan function and validates the result, which must be what it was the last
  /// time: otherwise one plan could be checked and another timed.
  ak::Plan plan_for(const Case& size) const;

  /// For a plan that has run.
  std::vector<LaunchShape> shapes(const ak::Plan& plan) const;

  /// Equal for two kernels that would do exactly the same work under their plans.
  std::string fingerprint(const ak::Plan& plan) const;

 private:
  const TargetKernels& target_;
  CubinContents cubin_;
  std::unique_ptr<Module> module_;
  std::unique_ptr<Buffer> plan_;
  mutable std::map<std::string, std::string> first_fingerprints_;  ///< By the size's fields.
};

}  // namespace autokernel
