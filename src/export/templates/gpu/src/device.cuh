#pragma once

// What the launcher needs of a GPU.

#include <autokernel/kernel.cuh>
#include <autokernel/plan_rules.hpp>
#include <map>
#include <string>

#include "counters.cuh"
#include "driver.cuh"
#include "manifest.cuh"
#include "tensor_maps.cuh"

namespace ak::host {

class Device {
 public:
  using Function = CUfunction;

  static int current_index() {
    int device = 0;
    check(cudaGetDevice(&device), "find a GPU");
    return device;
  }

  // Gives a new thread the context that the driver's calls need.
  static void enter() {
    CUcontext context = nullptr;
    check(AK_DRIVER(cuCtxGetCurrent)(&context), "find this thread's context");
    if (context != nullptr) return;
    const RelaxedCapture relaxed;
    check(cudaFree(nullptr), "start on this thread");
  }

  explicit Device(int device) {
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

  const Gpu& gpu() const { return gpu_; }

  // Two threads must not call this at once.
  Function prepare(const Launch& launch) {
    constexpr int kLargestPortableCluster = 8;
    enter();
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
    return reinterpret_cast<CUfunction>(kernel.handle);
  }

  // Two threads must not call this at once.
  unsigned* lend_counters(void* stream) {
    return counters_.block_for(static_cast<cudaStream_t>(stream));
  }

  void abandon_counters(const unsigned* counters) { counters_.abandon(counters); }

  static void launch(Function function, const LaunchConfig& config, Call& call, TensorMaps& maps,
                     void* stream) {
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
                                       static_cast<cudaStream_t>(stream),
                                       attributes,
                                       count};
    // CUDA reads only as many of these as the kernel has parameters.
    void* parameters[] = {&call, &maps};
    check(AK_DRIVER(cuLaunchKernelEx)(&driver_config, function, parameters, nullptr),
          "launch the kernel");
  }

 private:
  struct Kernel {
    CUkernel handle = nullptr;
    long long allowed_shared_bytes = 0;
  };

  const std::string loading_ =
      std::string("load the kernel, which needs a driver for CUDA ") + kCudaVersion;
  Gpu gpu_;
  CUdevice device_;
  CUlibrary library_;
  CounterPool counters_;
  std::map<std::string, Kernel> kernels_;
};

}  // namespace ak::host
