// A reason names the field and its limit but not its value, which could give a hidden size away.
#include <algorithm>
#include <initializer_list>

#include "autokernel/harness/loaded_kernel.hpp"
#include "autokernel/harness/rejection.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr int kHopper = 90;

void require(bool condition, const std::string& rule) {
  if (!condition) throw Rejection(Outcome::violation, "The plan is not valid: {}.", rule);
}

void require_between(long long value, long long low, long long high, const std::string& field) {
  require(value >= low && value <= high, fmt::format("{} must be from {} to {}", field, low, high));
}

bool is_one_of(int value, std::initializer_list<int> allowed) {
  return std::find(allowed.begin(), allowed.end(), value) != allowed.end();
}

void validate_signature(const ak::Launch& launch, const CubinContents& cubin,
                        std::size_t call_bytes) {
  const std::string name = launch_name(launch);
  // The name is not quoted unless it is a kernel's: a plan could spell a hidden size in it.
  std::string known;
  for (const auto& [kernel, contents] : cubin.kernels) {
    if (kernel != kPlanKernel) known += (known.empty() ? "" : ", ") + kernel;
  }
  require(
      name != kPlanKernel && cubin.kernels.contains(name),
      fmt::format("it launches a kernel that does not exist. Declare it extern \"C\" __global__; "
                  "the kernels are: {}",
                  shorten(single_line(known), 300)));
  const std::vector<unsigned>& bytes = cubin.kernels.at(name).parameter_bytes;
  const bool takes_maps = bytes.size() == 2 && bytes[1] == sizeof(ak::TensorMaps);
  require((bytes.size() == 1 || takes_maps) && bytes[0] == call_bytes,
          name + " must take (ak::Call) or (ak::Call, ak::TensorMaps)");
}

void validate_config(const ak::Launch& launch, bool is_first, const Machine& machine) {
  const std::string name = launch_name(launch);
  const ak::LaunchConfig& config = launch.config;
  require_between(config.grid.x, 1, (1LL << 31) - 1, "grid.x of " + name);
  require_between(config.grid.y, 1, 65535, "grid.y of " + name);
  require_between(config.grid.z, 1, 65535, "grid.z of " + name);
  require_between(config.grid.x * config.grid.y * config.grid.z, 1, 1LL << 31,
                  "the number of blocks of " + name);
  require_between(config.block.x, 1, 1024, "block.x of " + name);
  require_between(config.block.y, 1, 1024, "block.y of " + name);
  require_between(config.block.z, 1, 64, "block.z of " + name);
  require_between(config.block.x * config.block.y * config.block.z, 1, 1024,
                  "the number of threads of " + name);
  require_between(config.shared_bytes, 0, machine.shared_bytes_per_block,
                  "shared_bytes of " + name);
  require_between(config.cluster, 1, machine.capability >= kHopper ? 16 : 1, "cluster of " + name);
  require(config.grid.x % config.cluster == 0,
          "grid.x of " + name + " must be a multiple of cluster");
  require(!config.dependent || !is_first, "the first launch cannot be dependent");
  require(!config.dependent || machine.capability >= kHopper,
          "a dependent launch needs capability 90");
}

void validate_tensor_map(const ak::TensorMapConfig& map, long long tensor_bytes,
                         const std::string& name) {
  require(is_one_of(map.element_bytes, {1, 2, 4}),
          "element_bytes of " + name + " must be 1, 2 or 4");
  require(is_one_of(map.swizzle_bytes, {0, 32, 64, 128}),
          "swizzle_bytes of " + name + " must be 0, 32, 64 or 128");
  require(is_one_of(map.l2_promotion_bytes, {0, 64, 128, 256}),
          "l2_promotion_bytes of " + name + " must be 0, 64, 128 or 256");
  require_between(map.rank, 1, 5, "rank of " + name);
  double end_bytes = static_cast<double>(map.offset_bytes) + map.element_bytes;
  for (int i = 0; i < map.rank; ++i) {
    const long long stride = i == 0 ? map.element_bytes : map.stride_bytes[i - 1];
    require_between(map.dims[i], 1, 1LL << 32, "each of dims of " + name);
    require_between(stride, 0, (1LL << 40) - 1, "each of stride_bytes of " + name);
    require_between(map.box[i], 1, 256, "each of box of " + name);
    end_bytes += static_cast<double>(map.dims[i] - 1) * static_cast<double>(stride);
  }
  require(map.offset_bytes >= 0 && end_bytes <= static_cast<double>(tensor_bytes),
          name + " must lie inside its tensor");
}

}  // namespace

std::string launch_name(const ak::Launch& launch) {
  const std::string letters = bytes_of(launch.name.words);
  return letters.substr(0, letters.find('\0'));
}

void validate_plan(const ak::Plan& plan, const CubinContents& cubin, const Case& size,
                   std::size_t tensors, const Machine& machine) {
  require_between(plan.launch_count, 1, ak::kMaxLaunches, "the number of launches");
  require_between(plan.tensor_map_count, 0, machine.capability >= kHopper ? ak::kMaxTensorMaps : 0,
                  "the number of tensor maps");
  require_between(plan.scratch_bytes, 0, ak::kMaxScratchBytes, "scratch_bytes");
  const std::size_t call_bytes =
      sizeof(ak::Workspace) + tensors * sizeof(ak::Address) + size.problem_bytes().size();
  for (int i = 0; i < plan.launch_count; ++i) {
    validate_signature(plan.launches[i], cubin, call_bytes);
    validate_config(plan.launches[i], i == 0, machine);
  }
  for (int i = 0; i < plan.tensor_map_count; ++i) {
    const ak::TensorMapConfig& map = plan.tensor_maps[i];
    const std::string name = fmt::format("tensor map {}", i);
    const int tensor = static_cast<int>(map.tensor);
    require_between(tensor, -1, static_cast<long long>(tensors) - 1, "tensor of " + name);
    const ak::Extent extent = map.tensor == ak::kScratchTensor
                                  ? ak::Extent{plan.scratch_bytes}
                                  : size.described.description.tensors[tensor];
    validate_tensor_map(map, (extent.pieces - 1) * extent.piece_stride_bytes + extent.bytes, name);
  }
}

}  // namespace autokernel
