#pragma once

// Which plans may be launched, for the harness and for an export alike. A rule names the field and
// its limit but not its value, which could give a hidden size away.

#include <algorithm>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>

#include "plan.hpp"

namespace ak {

// Its text is the rule that is broken.
struct InvalidPlan : std::runtime_error {
  using runtime_error::runtime_error;
};

inline std::string name_of(const Launch& launch) {
  const char* letters = reinterpret_cast<const char*>(launch.name.words);
  return {letters, std::find(letters, letters + sizeof launch.name.words, '\0')};
}

namespace plan_rules {

constexpr int kHopper = 90;

// Of the launch or map that is called `owner`, or else of the whole plan.
struct Fields {
  std::string owner;

  void require(bool condition, const char* field, const char* rule) const {
    if (!condition) throw InvalidPlan(field + (owner.empty() ? "" : " of " + owner) + ' ' + rule);
  }

  void between(long long value, long long low, long long high, const char* field) const {
    if (value >= low && value <= high) return;
    require(false, field,
            ("must be from " + std::to_string(low) + " to " + std::to_string(high)).c_str());
  }
};

inline bool is_one_of(int value, std::initializer_list<int> allowed) {
  return std::find(allowed.begin(), allowed.end(), value) != allowed.end();
}

inline void check_launch(const LaunchConfig& config, const Fields& fields, const Gpu& gpu) {
  const Dim& grid = config.grid;
  const Dim& block = config.block;
  fields.between(grid.x, 1, (1LL << 31) - 1, "grid.x");
  fields.between(grid.y, 1, 65535, "grid.y");
  fields.between(grid.z, 1, 65535, "grid.z");
  fields.between(grid.x * grid.y * grid.z, 1, 1LL << 31, "the number of blocks");
  fields.between(block.x, 1, 1024, "block.x");
  fields.between(block.y, 1, 1024, "block.y");
  fields.between(block.z, 1, 64, "block.z");
  fields.between(block.x * block.y * block.z, 1, 1024, "the number of threads");
  fields.between(config.shared_bytes, 0, gpu.shared_bytes_per_block, "shared_bytes");
  fields.between(config.cluster, 1, gpu.capability >= kHopper ? 16 : 1, "cluster");
  fields.require(grid.x % config.cluster == 0, "grid.x", "must be a multiple of cluster");
}

inline void check_map(const TensorMapConfig& map, const Fields& fields, double tensor_bytes) {
  fields.require(is_one_of(map.element_bytes, {1, 2, 4}), "element_bytes", "must be 1, 2 or 4");
  fields.require(is_one_of(map.swizzle_bytes, {0, 32, 64, 128}), "swizzle_bytes",
                 "must be 0, 32, 64 or 128");
  fields.require(is_one_of(map.l2_promotion_bytes, {0, 64, 128, 256}), "l2_promotion_bytes",
                 "must be 0, 64, 128 or 256");
  fields.between(map.rank, 1, 5, "rank");
  double end_bytes = static_cast<double>(map.offset_bytes) + map.element_bytes;
  for (int i = 0; i < map.rank; ++i) {
    const long long stride = i == 0 ? map.element_bytes : map.stride_bytes[i - 1];
    fields.between(map.dims[i], 1, 1LL << 32, "each of dims");
    fields.between(stride, 0, (1LL << 40) - 1, "each of stride_bytes");
    fields.between(map.box[i], 1, 256, "each of box");
    end_bytes += static_cast<double>(map.dims[i] - 1) * static_cast<double>(stride);
  }
  if (map.offset_bytes >= 0 && end_bytes <= tensor_bytes) return;
  throw InvalidPlan(fields.owner + " must lie inside its tensor");
}

}  // namespace plan_rules

// Before Hopper, a launch starts only when the one before it has ended.
inline void drop_overlap_before_hopper(Plan& plan, const Gpu& gpu) {
  if (gpu.capability >= plan_rules::kHopper) return;
  for (Launch& launch : plan.launches) launch.config.dependent = false;
}

// Throws InvalidPlan. `tensor_bytes` has each tensor's span. `check_kernel` is given each launch's
// name, and must throw unless that kernel exists and takes the contract's parameters.
template <typename CheckKernel>
void check_plan(const Plan& plan, const Gpu& gpu, std::span<const double> tensor_bytes,
                CheckKernel check_kernel) {
  using namespace plan_rules;
  const Fields whole;
  whole.between(plan.launch_count, 1, kMaxLaunches, "the number of launches");
  whole.between(plan.tensor_map_count, 0, gpu.capability >= kHopper ? kMaxTensorMaps : 0,
                "the number of tensor maps");
  whole.between(plan.scratch_bytes, 0, kMaxScratchBytes, "scratch_bytes");
  for (int i = 0; i < plan.launch_count; ++i) {
    const Fields fields{name_of(plan.launches[i])};
    check_kernel(fields.owner);
    check_launch(plan.launches[i].config, fields, gpu);
  }
  for (int i = 0; i < plan.tensor_map_count; ++i) {
    const TensorMapConfig& map = plan.tensor_maps[i];
    const Fields fields{"tensor map " + std::to_string(i)};
    const int tensor = static_cast<int>(map.tensor);
    fields.between(tensor, -1, std::ssize(tensor_bytes) - 1, "tensor");
    check_map(map, fields,
              tensor < 0 ? static_cast<double>(plan.scratch_bytes) : tensor_bytes[tensor]);
  }
}

}  // namespace ak
