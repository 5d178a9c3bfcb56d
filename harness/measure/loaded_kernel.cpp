#include "autokernel/harness/loaded_kernel.hpp"

#include <fmt/format.h>

namespace autokernel {

LoadedKernel::LoadedKernel(const TargetKernels& target, const Binaries& binaries)
    : target_(target),
      cubin_(read_cubin(binaries.cubin)),
      module_(target.device().load(binaries.runnable())),
      plan_(target.device().allocate({round_up(sizeof(ak::Plan), 256)})) {}

ak::Plan LoadedKernel::plan_for(const Case& size) const {
  Device& device = target_.device();
  const Machine& machine = device.machine();
  const ak::Gpu gpu{machine.capability, machine.multiprocessors, machine.shared_bytes_per_block,
                    machine.shared_bytes_per_multiprocessor, machine.l2_bytes};
  // All zeros is an empty plan.
  device.set_bytes(plan_->address, 0, sizeof(ak::Plan));
  device.launch({.module = module_.get(),
                 .name = kPlanKernel,
                 .argument = bytes_of(plan_->address) + bytes_of(gpu) + size.problem_bytes()});
  const auto plan = read_value<ak::Plan>(device, plan_->address);
  validate_plan(plan, cubin_, size, target_.target().tensors.size(), machine);
  return plan;
}

// Field by field, since the padding between them holds anything.
std::string LoadedKernel::fingerprint(const ak::Plan& plan) const {
  std::string text = fmt::format("{};", plan.scratch_bytes);
  for (int i = 0; i < plan.launch_count; ++i) {
    const ak::LaunchConfig& config = plan.launches[i].config;
    text += fmt::format("{}{}{}{},{},{},{};",
                        cubin_.kernels.at(launch_name(plan.launches[i])).code_hash,
                        bytes_of(config.grid), bytes_of(config.block), bytes_of(config.args),
                        config.shared_bytes, config.cluster, config.dependent);
  }
  for (int i = 0; i < plan.tensor_map_count; ++i) {
    const ak::TensorMapConfig& map = plan.tensor_maps[i];
    text += fmt::format("{}{}{}{},{},{},{},{},{};", bytes_of(map.dims), bytes_of(map.stride_bytes),
                        bytes_of(map.box), static_cast<int>(map.tensor), map.offset_bytes,
                        map.element_bytes, map.rank, map.swizzle_bytes, map.l2_promotion_bytes);
  }
  return text;
}

}  // namespace autokernel
