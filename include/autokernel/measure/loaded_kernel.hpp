#pragma once

#include <memory>
#include <string>
#include <vector>

#include "autokernel/compile/compiler.hpp"
#include "autokernel/compile/cubin.hpp"
#include "autokernel/compile/plan_program.hpp"
#include "autokernel/core/verdict.hpp"
#include "autokernel/kernel/plan_rules.hpp"
#include "autokernel/oracle/target_kernels.hpp"

namespace autokernel {

/// Throws Rejection, naming the field, unless `plan` is one that may be run on this case.
void validate_plan(const ak::Plan& plan, const CubinContents& cubin, const Case& size,
                   const Target& target, const ak::Gpu& gpu);

/// The case's own, or else the defaults.
std::vector<double> scalars_of(const Case& size, const Target& target);

/// The bytes of an ak::Call.
std::string call_argument(ak::Address scratch, ak::Address counters, const ak::LaunchConfig& config,
                          const std::vector<ak::Address>& tensors, const Case& size,
                          const Target& target);

/// A candidate or its parent, loaded on a device.
class LoadedKernel {
 public:
  LoadedKernel(const TargetKernels& target, const Binaries& binaries);

  const Module* module() const { return module_.get(); }
  const std::string& ptx() const { return ptx_; }
  const Target& target() const { return target_.target(); }

  /// Works the plan out as an export does, and validates it. Throws Rejection.
  ak::Plan plan_for(const Case& size) const;

  /// The bytes of the parameter of kPlanKernel.
  std::string plan_argument(const Case& size) const;

  /// For a plan that has run.
  std::vector<LaunchShape> shapes(const ak::Plan& plan) const;

  /// Equal for two kernels that would do exactly the same work under their plans.
  std::string fingerprint(const ak::Plan& plan) const;

 private:
  ak::Gpu gpu_for(const Case& size) const;

  const TargetKernels& target_;
  CubinContents cubin_;
  std::string ptx_;
  ak::PlanProgram planner_;
  std::unique_ptr<Module> module_;
};

}  // namespace autokernel
