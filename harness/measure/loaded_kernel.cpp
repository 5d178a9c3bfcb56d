#include "autokernel/measure/loaded_kernel.hpp"

#include <fmt/format.h>

#include <bit>

#include "autokernel/core/rejection.hpp"

namespace autokernel {

std::vector<double> scalars_of(const Case& size, const Target& target) {
  if (!size.scalars.empty()) return size.scalars;
  std::vector<double> defaults;
  defaults.reserve(target.scalars.size());
  for (const ScalarInfo& scalar : target.scalars) defaults.push_back(scalar.default_value);
  return defaults;
}

std::string call_argument(ak::Address scratch, ak::Address counters, const ak::LaunchConfig& config,
                          const std::vector<ak::Address>& tensors, const Case& size,
                          const Target& target) {
  std::string bytes = bytes_of(scratch) + bytes_of(counters) + bytes_of(config.args);
  for (const ak::Address tensor : tensors) bytes += bytes_of(tensor);
  const std::vector<double> scalars = scalars_of(size, target);
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    bytes +=
        bytes_of(target.scalars[i].dtype.is_float
                     ? std::int64_t{std::bit_cast<std::uint32_t>(static_cast<float>(scalars[i]))}
                     : static_cast<std::int64_t>(scalars[i]));
  }
  return bytes + size.problem_bytes();
}

LoadedKernel::LoadedKernel(const TargetKernels& target, const Binaries& binaries)
    : target_(target),
      cubin_(read_cubin(binaries.cubin)),
      ptx_(binaries.ptx),
      planner_(read_plan_program(ptx_)),
      module_(target.device().load(binaries.runnable())) {}

ak::Gpu LoadedKernel::gpu_for(const Case& size) const {
  const Machine& machine = target_.device().machine();
  // Within a family, the L2 grows with the card.
  return {machine.capability, size.multiprocessors, machine.shared_bytes_per_block,
          machine.shared_bytes_per_multiprocessor,
          machine.l2_bytes * size.multiprocessors / machine.multiprocessors};
}

std::string LoadedKernel::plan_argument(const Case& size) const {
  return bytes_of(ak::Address{}) + bytes_of(gpu_for(size)) + size.problem_bytes();
}

ak::Plan LoadedKernel::plan_for(const Case& size) const {
  // A macro in the kernel's source can put something else in the place of plan_entry.cu's code.
  const auto entry = cubin_.kernels.find(kPlanKernel);
  const auto request_bytes = static_cast<unsigned>(plan_argument(size).size());
  if (entry == cubin_.kernels.end() ||
      entry->second.parameter_bytes != std::vector{request_bytes}) {
    throw Rejection(Outcome::violation, "The harness's own {} is gone. Do not redefine its names.",
                    kPlanKernel);
  }
  ak::Plan plan = evaluate_plan(planner_, gpu_for(size), size.problem_bytes());
  validate_plan(plan, cubin_, size, target(), gpu_for(size));
  // The CPU device poses as an older card, but can overlap launches.
  if (!target_.device().machine().is_cpu) ak::drop_overlap_before_hopper(plan, gpu_for(size));
  return plan;
}

std::vector<LaunchShape> LoadedKernel::shapes(const ak::Plan& plan) const {
  const auto count = [](const ak::Dim& dim) { return dim.x * dim.y * dim.z; };
  std::vector<LaunchShape> result;
  for (int i = 0; i < plan.launch_count; ++i) {
    const KernelLaunch launch{module(), ak::name_of(plan.launches[i]), plan.launches[i].config};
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
                        cubin_.kernels.at(ak::name_of(plan.launches[i])).code_hash,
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
