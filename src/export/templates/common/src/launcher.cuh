#pragma once

// Runs a kernel's plan on the host and launches what it asks for.

#include <cuda_runtime_api.h>

#include <autokernel/kernel.cuh>
#include <climits>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "counters.cuh"
#include "failure.cuh"
#include "manifest.cuh"
#include "tensor_maps.cuh"

namespace ak::host {

void run_plan(const Problem& problem, const Gpu& gpu, Plan& result);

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
    if (gpu_.capability == kCapability) return;
    const std::string found = std::to_string(gpu_.capability);
    throw Failure(Status::wrong_gpu, "The kernel was exported for sm_" +
                                         std::to_string(kCapability) + ", and GPU " +
                                         std::to_string(device) + " is sm_" + found +
                                         ". Export a kernel with --capability " + found + '.');
  }

  Plan plan_for(const Problem& problem) const {
    Plan plan;
    run_plan(problem, gpu_, plan);
    require(plan.launch_count >= 1 && plan.launch_count <= kMaxLaunches &&
            plan.tensor_map_count <= kMaxTensorMaps && plan.scratch_bytes >= 0);
    return plan;
  }

  // Fills in the counters and arguments of `call`.
  void launch(const Plan& plan, Call call, cudaStream_t stream) {
    // Held throughout, or two threads could interleave their launches on one stream's counters.
    const std::lock_guard lock(mutex_);
    call.counters = counters_.block_for(stream);
    TensorMaps maps{};
    for (int i = 0; i < plan.tensor_map_count; ++i) {
      const TensorMapConfig& config = plan.tensor_maps[i];
      maps.map[i] =
          encode(config, config.tensor == kScratchTensor ? call.scratch
                                                         : tensor_address(call, config.tensor));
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
  static void require(bool is_valid) {
    if (is_valid) return;
    throw Failure(
        Status::invalid_argument,
        "The kernel has no valid launch for this size. Split the call into smaller ones.");
  }

  static dim3 narrow(const Dim& dim) {
    require(dim.x >= 1 && dim.x <= INT_MAX && dim.y >= 1 && dim.y <= USHRT_MAX && dim.z >= 1 &&
            dim.z <= USHRT_MAX);
    return dim3(dim.x, dim.y, dim.z);
  }

  static const void* function_named(const KernelName& name) {
    const void* function = nullptr;
    for (const KernelEntry& kernel : kKernels) {
      if (std::strcmp(kernel.name, reinterpret_cast<const char*>(name.words)) != 0) continue;
      function = reinterpret_cast<const void*>(kernel.function);
    }
    require(function != nullptr);
    return function;
  }

  void allow_shared_bytes(const void* function, long long bytes) {
    long long& allowed = allowed_shared_bytes_[function];
    if (bytes <= allowed) return;
    require(bytes <= gpu_.shared_bytes_per_block);
    check(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               static_cast<int>(bytes)),
          "give the kernel its shared memory");
    allowed = bytes;
  }

  void launch_one(const Launch& launch, Call& call, TensorMaps& maps, cudaStream_t stream) {
    constexpr int kLargestPortableCluster = 8;
    const LaunchConfig& config = launch.config;
    const void* function = function_named(launch.name);
    allow_shared_bytes(function, config.shared_bytes);
    if (config.cluster > kLargestPortableCluster) {
      check(cudaFuncSetAttribute(function, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
            "give the kernel its cluster");
    }

    cudaLaunchAttribute attributes[2] = {};
    unsigned count = 0;
    if (config.cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {static_cast<unsigned>(config.cluster), 1, 1};
    }
    if (config.dependent) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    const cudaLaunchConfig_t runtime_config{narrow(config.grid),
                                            narrow(config.block),
                                            static_cast<size_t>(config.shared_bytes),
                                            stream,
                                            attributes,
                                            count};
    std::copy_n(config.args, kMaxArgs, call.args);
    // CUDA reads only as many of these as the kernel has parameters.
    void* parameters[] = {&call, &maps};
    check(cudaLaunchKernelExC(&runtime_config, function, parameters), "launch the kernel");
  }

  Gpu gpu_;
  std::mutex mutex_;
  CounterPool counters_;
  std::map<const void*, long long> allowed_shared_bytes_;
};

}  // namespace ak::host
