#include "autokernel/harness/loaded_kernel.hpp"

#include <fmt/format.h>

#include "autokernel/harness/rejection.hpp"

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
  const std::string request = bytes_of(plan_->address) + bytes_of(gpu) + size.problem_bytes();
  // A macro in the kernel's source can put something else in the place of plan_entry.cu's code.
  const auto entry = cubin_.kernels.find(kPlanKernel);
  if (entry == cubin_.kernels.end() ||
      entry->second.parameter_bytes != std::vector{static_cast<unsigned>(request.size())}) {
    throw Rejection(Outcome::violation, "The harness's own {} is gone. Do not redefine its names.",
                    kPlanKernel);
  }
  // All zeros is an empty plan.
  device.set_bytes(plan_->address, 0, sizeof(ak::Plan));
  device.launch({.module = module_.get(), .name = kPlanKernel, .argument = request});
  const auto plan = read_value<ak::Plan>(device, plan_->address);
  validate_plan(plan, cubin_, size, target_.target().tensors.size(), machine);
  const std::string current = fingerprint(plan);
  if (first_fingerprints_.try_emplace(bytes_of(size.fields), current).first->second != current) {
    throw Rejection(Outcome::violation,
                    "The plan changed between two calls for one size. Compute it from the problem "
                    "and the GPU alone.");
  }
  return plan;
}

std::vector<LaunchShape> LoadedKernel::shapes(const ak::Plan& plan) const {
  const auto count = [](const ak::Dim& dim) { return dim.x * dim.y * dim.z; };
  std::vector<LaunchShape> result;
  for (int i = 0; i < plan.launch_count; ++i) {
    const KernelLaunch launch{module(), launch_name(plan.launches[i]), plan.launches[i].config};
    result.push_back({launch.name, count(launch.config.grid),
                      static_cast<int>(count(launch.config.block)),
                      target_.device().resident_blocks(launch)});
  }
  return result;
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
