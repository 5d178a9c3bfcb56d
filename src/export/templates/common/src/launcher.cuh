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

#include "counters.cuh"
#include "driver.cuh"
#include "manifest.cuh"
#include "tensor_maps.cuh"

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

// One per GPU.
class Launcher {
 public:
  // For the calling thread's current device.
  static Launcher& current() {
    static std::mutex mutex;
    static auto& launchers = *new std::map<int, Launcher>;  // Graphs may outlive main.
    int device = 0;
    check(cudaGetDevice(&device), "find a GPU");
    const std::lock_guard lock(mutex);
    return launchers.try_emplace(device, device).first->second;
  }

  explicit Launcher(int device) {
    const auto attribute = [device](cudaDeviceAttr which) {
      int value = 0;
      check(cudaDeviceGetAttribute(&value, which, device), "describe the GPU");
      return value;
    };
    gpu_ = {attribute(cudaDevAttrComputeCapabilityMajor) * 10 +
                attribute(cudaDevAttrComputeCapabilityMinor),
            attribute(cudaDevAttrMultiProcessorCount),
            attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
            attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
            attribute(cudaDevAttrL2CacheSize)};
    if (gpu_.capability != kCapability) {
      const std::string found = std::to_string(gpu_.capability);
      throw Failure(MY_OP_WRONG_GPU, "The kernel was exported for sm_" +
                                         std::to_string(kCapability) + ", and GPU " +
                                         std::to_string(device) + " is sm_" + found +
                                         ". Export a kernel with --capability " + found + '.');
    }
    const RelaxedCapture relaxed;
    check(AK_DRIVER(cuDeviceGet)(&device_, device), "find a GPU");
    check(AK_DRIVER(cuLibraryLoadData)(&library_, kCubin, nullptr, nullptr, 0, nullptr, nullptr, 0),
          loading_.c_str());
  }

  size_t scratch_bytes(const Shape& shape) {
    const std::lock_guard lock(mutex_);
    return plan_for(shape).scratch_bytes;
  }

  void launch(const Shape& shape, const void* const* tensors, void* scratch, size_t scratch_bytes,
              cudaStream_t stream) {
    // Held throughout, or two threads could interleave their launches on one stream's counters.
    const std::lock_guard lock(mutex_);
    const Plan& plan = plan_for(shape);
    if (scratch_bytes < static_cast<size_t>(plan.scratch_bytes)) {
      refuse("scratch_bytes is " + std::to_string(scratch_bytes) + ", and this call needs " +
             std::to_string(plan.scratch_bytes) + ". Ask my_op_scratch_bytes for each size.");
    }
    if (plan.scratch_bytes > 0) check_address("scratch", scratch, kScratchAlignmentBytes);
    Tensors named;
    std::memcpy(&named, tensors, sizeof named);
    // This first use of the stream also gives a new thread the context that the driver's calls
    // need.
    Call call{{scratch, counters_.block_for(stream)}, named, shape.problem};
    TensorMaps maps{};
    for (int i = 0; i < plan.tensor_map_count; ++i) {
      const TensorMapConfig& map = plan.tensor_maps[i];
      const int tensor = static_cast<int>(map.tensor);
      maps.map[i] = encode(map, map.tensor == kScratchTensor ? scratch : tensors[tensor]);
    }
    for (int i = 0; i < plan.launch_count; ++i) {
      try {
        launch_one(plan.launches[i], call, maps, stream);
      } catch (const Failure&) {
        if (i > 0) counters_.abandon(call.counters);
        throw;
      }
    }
  }

 private:
  struct Kernel {
    CUkernel handle = nullptr;
    long long allowed_shared_bytes = 0;
  };

  template <typename T>
  static std::string_view bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }

  static void check_kernel(const std::string& name) {
    if (call_bytes_of(name) == sizeof(Call)) return;
    throw InvalidPlan("it launches no kernel that takes an ak::Call");
  }

  // A model repeats a few sizes in every layer, and decoding leaves a trail of old ones.
  const Plan& plan_for(const Shape& shape) {
    constexpr size_t kMostPlans = 256;
    if (const auto known = plans_.find(bytes_of(shape)); known != plans_.end())
      return known->second;
    const std::optional<Plan> plan = run_plan(program_, gpu_, bytes_of(shape.problem));
    try {
      if (!plan) throw InvalidPlan("its plan trapped or did not end");
      check_plan(*plan, gpu_, shape.tensor_bytes, check_kernel);
    } catch (const InvalidPlan& rule) {
      refuse(std::string("The kernel has no valid launch for this size: ") + rule.what() +
             ". Split the call into smaller ones.");
    }
    if (plans_.size() == kMostPlans) plans_.clear();
    return plans_.emplace(bytes_of(shape), *plan).first->second;
  }

  CUkernel prepare_kernel(const Launch& launch) {
    constexpr int kLargestPortableCluster = 8;
    const std::string name = name_of(launch);
    Kernel& kernel = kernels_[name];
    if (kernel.handle == nullptr) {
      const RelaxedCapture relaxed;
      check(AK_DRIVER(cuLibraryGetKernel)(&kernel.handle, library_, name.c_str()),
            loading_.c_str());
    }
    const auto allow = [&](CUfunction_attribute attribute, int value) {
      const RelaxedCapture relaxed;
      check(AK_DRIVER(cuKernelSetAttribute)(attribute, value, kernel.handle, device_),
            "give the kernel its shared memory and cluster");
    };
    const long long bytes = launch.config.shared_bytes;
    if (bytes > kernel.allowed_shared_bytes) {
      allow(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, static_cast<int>(bytes));
      kernel.allowed_shared_bytes = bytes;
    }
    if (launch.config.cluster > kLargestPortableCluster) {
      allow(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    }
    return kernel.handle;
  }

  void launch_one(const Launch& launch, Call& call, TensorMaps& maps, cudaStream_t stream) {
    const LaunchConfig& config = launch.config;
    CUlaunchAttribute attributes[2] = {};
    unsigned count = 0;
    if (config.cluster > 1) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attributes[count++].value.clusterDim = {static_cast<unsigned>(config.cluster), 1, 1};
    }
    if (config.dependent) {
      attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      attributes[count++].value.programmaticStreamSerializationAllowed = 1;
    }
    const auto narrow = [](long long value) { return static_cast<unsigned>(value); };
    const CUlaunchConfig driver_config{narrow(config.grid.x),
                                       narrow(config.grid.y),
                                       narrow(config.grid.z),
                                       narrow(config.block.x),
                                       narrow(config.block.y),
                                       narrow(config.block.z),
                                       narrow(config.shared_bytes),
                                       stream,
                                       attributes,
                                       count};
    const auto function = reinterpret_cast<CUfunction>(prepare_kernel(launch));
    std::copy_n(config.args, kMaxArgs, call.args);
    // CUDA reads only as many of these as the kernel has parameters.
    void* parameters[] = {&call, &maps};
    check(AK_DRIVER(cuLaunchKernelEx)(&driver_config, function, parameters, nullptr),
          "launch the kernel");
  }

  const std::string loading_ =
      std::string("load the kernel, which needs a driver for CUDA ") + kCudaVersion;
  const PlanProgram program_ = plan_program();
  Gpu gpu_;
  CUdevice device_;
  CUlibrary library_;
  std::mutex mutex_;
  CounterPool counters_;
  std::map<std::string, Plan, std::less<>> plans_;  // By the shape's bytes.
  std::map<std::string, Kernel> kernels_;
};

// `tensors` has one address for each of kTensorNames.
inline void forward(const Shape& shape, const void* const* tensors, void* scratch,
                    size_t scratch_bytes, void* stream) {
  for (int i = 0; i < kTensorCount; ++i) {
    check_address(kTensorNames[i], tensors[i], kTensorAlignmentBytes);
  }
  Launcher::current().launch(shape, tensors, scratch, scratch_bytes,
                             static_cast<cudaStream_t>(stream));
}

}  // namespace ak::host

const char* my_op_last_error() {
  return ak::host::last_error.c_str();
}
