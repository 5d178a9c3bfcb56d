#include "autokernel/core/rejection.hpp"
#include "autokernel/kernel/plan_rules.hpp"
#include "autokernel/measure/loaded_kernel.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

void validate_signature(const std::string& name, const CubinContents& cubin,
                        std::size_t call_bytes) {
  if (name == kPlanKernel || !cubin.kernels.contains(name)) {
    // The name is not quoted, since a plan could spell a hidden size in it.
    std::string known;
    for (const auto& [kernel, contents] : cubin.kernels) {
      if (kernel != kPlanKernel) known += (known.empty() ? "" : ", ") + kernel;
    }
    throw ak::InvalidPlan(
        "it launches a kernel that does not exist. Declare it extern \"C\" __global__; the kernels "
        "are: " +
        shorten(single_line(known), 300));
  }
  const std::vector<unsigned>& bytes = cubin.kernels.at(name).parameter_bytes;
  const bool takes_maps = bytes.size() == 2 && bytes[1] == sizeof(ak::TensorMaps);
  if ((bytes.size() != 1 && !takes_maps) || bytes[0] != call_bytes) {
    throw ak::InvalidPlan(name + " must take (ak::Call) or (ak::Call, ak::TensorMaps)");
  }
}

}  // namespace

void validate_plan(const ak::Plan& plan, const CubinContents& cubin, const Case& size,
                   const Target& target, const ak::Gpu& gpu) {
  const std::size_t tensors = target.tensors.size();
  const std::size_t call_bytes = sizeof(ak::Workspace) +
                                 (tensors + target.scalars.size()) * sizeof(ak::Address) +
                                 size.described.problem_bytes;
  std::vector<double> spans(tensors);
  for (std::size_t i = 0; i < tensors; ++i)
    spans[i] = span_bytes(size.described.description.tensors[i]);
  try {
    ak::check_plan(plan, gpu, spans,
                   [&](const std::string& name) { validate_signature(name, cubin, call_bytes); });
  } catch (const ak::InvalidPlan& rule) {
    throw Rejection(Outcome::violation, "The plan is not valid: {}.", rule.what());
  }
}

}  // namespace autokernel
