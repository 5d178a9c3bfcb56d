#pragma once

// The runtime behind every C interface: plans a shape once, and launches what the plan asks for.

#include <array>
#include <autokernel/kernel.cuh>
#include <autokernel/plan_rules.hpp>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <map>
#include <mutex>
#include <string>

#include "device.cuh"
#include "failure.cuh"
#include "manifest.cuh"

namespace ak::host {

constexpr int kTensorCount = std::size(kTensorNames);
constexpr int kTensorAlignmentBytes = 128;
constexpr int kScratchAlignmentBytes = 256;

// What an interface makes of its caller's sizes.
struct Shape {
  Problem problem;
  std::array<double, kTensorCount> tensor_bytes;  // From each tensor's first byte to its last.
};

inline void check_address(const char* name, const void* address, int alignment_bytes) {
  required(name, static_cast<const char*>(address));
  if (reinterpret_cast<uintptr_t>(address) % alignment_bytes == 0) return;
  refuse(std::string(name) + " must start on a " + std::to_string(alignment_bytes) +
         "-byte boundary, as memory from cudaMalloc does.");
}

// `tensors` has one address for each of kTensorNames.
inline void check_addresses(const void* const* tensors) {
  for (int i = 0; i < kTensorCount; ++i) {
    check_address(kTensorNames[i], tensors[i], kTensorAlignmentBytes);
  }
}

// All about a call that does not depend on where its tensors are.
struct Prepared {
  Problem problem;
  Plan plan;
  std::array<Device::Function, kMaxLaunches> functions;
};

// What the caller passes to one call.
struct Arguments {
  const void* const* tensors;
  void* scratch;
  size_t scratch_bytes;
  void* stream;
  Scalars scalars = {};
};

// One per GPU.
class Launcher {
 public:
  // For the calling thread's current device.
  static Launcher& current() {
    static std::mutex mutex;
    static auto& launchers = *new std::map<int, Launcher>;  // Graphs may outlive main.
    const int device = Device::current_index();
    const std::lock_guard lock(mutex);
    return launchers.try_emplace(device, device).first->second;
  }

  explicit Launcher(int index) : index_(index), device_(index) {}

  Prepared prepare(const Shape& shape) {
    const std::lock_guard lock(mutex_);
    return prepared_for(shape);
  }

  size_t scratch_bytes(const Shape& shape) {
    const std::lock_guard lock(mutex_);
    return prepared_for(shape).plan.scratch_bytes;
  }

  void launch(const Shape& shape, const Arguments& arguments) {
    // Held throughout, or two threads could interleave their launches on one stream's counters.
    const std::lock_guard lock(mutex_);
    launch_all(prepared_for(shape), arguments, nullptr);
  }

  // With the caller's own counters, this takes no lock and allocates nothing.
  void launch(const Prepared& prepared, const Arguments& arguments, unsigned* counters) {
    if (Device::current_index() != index_) {
      refuse("The call was prepared on GPU " + std::to_string(index_) +
             ". Make that the current one, or prepare a call on each.");
    }
    std::unique_lock lock(mutex_, std::defer_lock);
    if (counters == nullptr) lock.lock();
    launch_all(prepared, arguments, counters);
  }

 private:
  template <typename T>
  static std::string_view bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }

  static void check_kernel(const std::string& name) {
    if (call_bytes_of(name) == sizeof(Call)) return;
    throw InvalidPlan("it launches no kernel that takes an ak::Call");
  }

  // A model repeats a few sizes in every layer, and decoding leaves a trail of old ones.
  const Prepared& prepared_for(const Shape& shape) {
    constexpr size_t kMostPlans = 256;
    if (const auto known = plans_.find(bytes_of(shape)); known != plans_.end())
      return known->second;
    std::optional<Plan> plan = run_plan(program_, device_.gpu(), bytes_of(shape.problem));
    try {
      if (!plan) throw InvalidPlan("its plan trapped or did not end");
      check_plan(*plan, device_.gpu(), shape.tensor_bytes, check_kernel);
    } catch (const InvalidPlan& rule) {
      refuse(std::string("The kernel has no valid launch for this size: ") + rule.what() +
             ". Split the call into smaller ones.");
    }
    drop_overlap_before_hopper(*plan, device_.gpu());
    Prepared prepared{shape.problem, *plan, {}};
    for (int i = 0; i < plan->launch_count; ++i) {
      prepared.functions[i] = device_.prepare(plan->launches[i]);
    }
    if (plans_.size() == kMostPlans) plans_.clear();
    return plans_.emplace(bytes_of(shape), prepared).first->second;
  }

  void launch_all(const Prepared& prepared, const Arguments& arguments, unsigned* own_counters) {
    const auto& [tensors, scratch, scratch_bytes, stream, scalars] = arguments;
    const Plan& plan = prepared.plan;
    if (scratch_bytes < static_cast<size_t>(plan.scratch_bytes)) {
      refuse("scratch_bytes is " + std::to_string(scratch_bytes) + ", and this call needs " +
             std::to_string(plan.scratch_bytes) + ". Ask my_op_scratch_bytes for each size.");
    }
    if (plan.scratch_bytes > 0) check_address("scratch", scratch, kScratchAlignmentBytes);
    Tensors named;
    std::memcpy(&named, tensors, sizeof named);
    unsigned* const counters = own_counters ? own_counters : device_.lend_counters(stream);
    Device::enter();
    Call call{{scratch, counters}, named, scalars, prepared.problem};
    TensorMaps maps{};
    for (int i = 0; i < plan.tensor_map_count; ++i) {
      const TensorMapConfig& map = plan.tensor_maps[i];
      const int tensor = static_cast<int>(map.tensor);
      maps.map[i] = encode(map, map.tensor == kScratchTensor ? scratch : tensors[tensor]);
    }
    for (int i = 0; i < plan.launch_count; ++i) {
      const LaunchConfig& config = plan.launches[i].config;
      std::copy_n(config.args, kMaxArgs, call.args);
      try {
        device_.launch(prepared.functions[i], config, call, maps, stream);
      } catch (const Failure&) {
        if (i > 0) device_.abandon_counters(counters);
        throw;
      }
    }
  }

  const int index_;
  const PlanProgram program_ = plan_program();
  Device device_;
  std::mutex mutex_;
  std::map<std::string, Prepared, std::less<>> plans_;  // By the shape's bytes.
};

inline void forward(const Shape& shape, const void* const* tensors, void* scratch,
                    size_t scratch_bytes, void* stream) {
  check_addresses(tensors);
  Launcher::current().launch(shape, {tensors, scratch, scratch_bytes, stream});
}

}  // namespace ak::host

const char* my_op_last_error() {
  return ak::host::last_error.c_str();
}
