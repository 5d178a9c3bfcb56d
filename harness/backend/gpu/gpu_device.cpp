#include <array>

#include "autokernel/backend/cuda_driver.hpp"
#include "autokernel/backend/device.hpp"
#include "autokernel/core/rejection.hpp"
#include "autokernel/support/error.hpp"
#include "card_monitor.hpp"
#include "gpu_memory.hpp"

namespace autokernel {
namespace {

/// Owns a driver handle.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

Owned<CUevent> make_event() {
  CUevent event = nullptr;
  AK_CUDA(cuEventCreate, &event, CU_EVENT_DEFAULT);
  return {event, [](CUevent handle) { AK_TRY_CUDA(cuEventDestroy, handle); }};
}

Owned<CUstream> make_stream() {
  CUstream stream = nullptr;
  AK_CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return {stream, [](CUstream handle) { AK_TRY_CUDA(cuStreamDestroy, handle); }};
}

class GpuModule : public Module {
 public:
  explicit GpuModule(const std::string& cubin) {
    CUmodule module = nullptr;
    if (const CUresult result = AK_TRY_CUDA(cuModuleLoadData, &module, cubin.data())) {
      throw Error(
          "the driver cannot load NVRTC's output: {}. Update the driver, or set CUDA_HOME "
          "to a toolkit that is no newer than it.",
          cuda_error_text(result));
    }
    module_.reset(module);
  }

  CUfunction function(const std::string& name) const {
    CUfunction result = nullptr;
    AK_CUDA(cuModuleGetFunction, &result, module_.get(), name.c_str());
    return result;
  }

 private:
  Owned<CUmodule> module_{nullptr, [](CUmodule handle) { AK_TRY_CUDA(cuModuleUnload, handle); }};
};

CUresult launch_on(CUstream stream, const KernelLaunch& launch) {
  CUfunction function = static_cast<const GpuModule*>(launch.module)->function(launch.name);
  const ak::LaunchConfig& config = launch.config;
  const auto shared_bytes = static_cast<int>(config.shared_bytes);
  int allowed_bytes = 0;
  AK_CUDA(cuFuncGetAttribute, &allowed_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
          function);
  if (shared_bytes > allowed_bytes) {
    const CUresult result =
        AK_TRY_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    shared_bytes);
    if (result != CUDA_SUCCESS) return result;
  }

  std::vector<CUlaunchAttribute> attributes;
  if (config.cluster > 1) {
    constexpr int kLargestPortableCluster = 8;
    if (config.cluster > kLargestPortableCluster) {
      AK_CUDA(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    }
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION});
    attributes.back().value.clusterDim = {static_cast<unsigned>(config.cluster), 1, 1};
  }
  if (config.dependent) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION});
    attributes.back().value.programmaticStreamSerializationAllowed = 1;
  }
  const auto narrow = [](long long value) { return static_cast<unsigned>(value); };
  const CUlaunchConfig driver_config{
      narrow(config.grid.x),  narrow(config.grid.y),
      narrow(config.grid.z),  narrow(config.block.x),
      narrow(config.block.y), narrow(config.block.z),
      narrow(shared_bytes),   stream,
      attributes.data(),      static_cast<unsigned>(attributes.size())};
  // The driver reads only as many of these as the kernel has parameters.
  std::array<void*, 2> parameters{const_cast<char*>(launch.argument.data()),
                                  const_cast<ak::TensorMaps*>(&launch.maps)};
  return AK_TRY_CUDA(cuLaunchKernelEx, &driver_config, function, parameters.data(), nullptr);
}

/// A graph, so that the host's launch cost stays out of the time.
class GpuSequence : public Sequence {
 public:
  GpuSequence(CUstream stream, const std::vector<KernelLaunch>& launches) : stream_(stream) {
    AK_CUDA(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    for (const KernelLaunch& launch : launches) {
      if (const CUresult result = launch_on(stream, launch)) {
        CUgraph abandoned = nullptr;
        AK_TRY_CUDA(cuStreamEndCapture, stream, &abandoned);
        throw refusal(launch.name, result);
      }
    }
    CUgraph graph = nullptr;
    AK_CUDA(cuStreamEndCapture, stream, &graph);
    const Owned<CUgraph> owner(graph, [](CUgraph handle) { AK_TRY_CUDA(cuGraphDestroy, handle); });
    CUgraphExec executable = nullptr;
    if (const CUresult result = AK_TRY_CUDA(cuGraphInstantiateWithFlags, &executable, graph, 0)) {
      throw refusal("the plan", result);
    }
    graph_.reset(executable);
    AK_CUDA(cuGraphUpload, executable, stream);
  }

  std::optional<double> run() override {
    AK_CUDA(cuEventRecord, start_.get(), stream_);
    AK_CUDA(cuGraphLaunch, graph_.get(), stream_);
    AK_CUDA(cuEventRecord, stop_.get(), stream_);
    const bool was_queued_in_time = AK_TRY_CUDA(cuEventQuery, start_.get()) == CUDA_ERROR_NOT_READY;
    AK_CUDA(cuStreamSynchronize, stream_);
    float milliseconds = 0;
    AK_CUDA(cuEventElapsedTime, &milliseconds, start_.get(), stop_.get());
    return was_queued_in_time ? std::optional(milliseconds * 1e3) : std::nullopt;
  }

 private:
  static Rejection refusal(const std::string& what, CUresult result) {
    return {
        Outcome::violation,
        "The driver refused to launch {}: {}. Check the block against __launch_bounds__ and the "
        "registers, static plus dynamic shared memory, and the cluster.",
        what, cuda_error_text(result)};
  }

  CUstream stream_;
  Owned<CUgraphExec> graph_{nullptr,
                            [](CUgraphExec handle) { AK_TRY_CUDA(cuGraphExecDestroy, handle); }};
  Owned<CUevent> start_ = make_event();
  Owned<CUevent> stop_ = make_event();
};

/// Its context stays current until the process ends: workers are disposable.
CUdevice activate_card(int index) {
  int count = 0;
  const CUresult started = AK_TRY_CUDA(cuInit, 0);
  if (started != CUDA_SUCCESS) {
    throw Error(
        "the NVIDIA driver found no usable GPU: {}. Check nvidia-smi and "
        "CUDA_VISIBLE_DEVICES, or rehearse with --device cpu.",
        cuda_error_text(started));
  }
  AK_CUDA(cuDeviceGetCount, &count);
  if (index >= count) {
    throw Error("there is no GPU {}: this machine has {}, numbered from 0. Change --device.", index,
                count);
  }
  CUdevice card = 0;
  CUcontext context = nullptr;
  AK_CUDA(cuDeviceGet, &card, index);
  AK_CUDA(cuDevicePrimaryCtxRetain, &context, card);
  AK_CUDA(cuCtxSetCurrent, context);
  return card;
}

std::string pci_bus_id(CUdevice card) {
  std::array<char, 32> id{};
  AK_CUDA(cuDeviceGetPCIBusId, id.data(), static_cast<int>(id.size()), card);
  return id.data();
}

Machine describe_card(CUdevice card, const std::string& driver) {
  const auto attribute = [card](CUdevice_attribute which) {
    int value = 0;
    AK_CUDA(cuDeviceGetAttribute, &value, which, card);
    return value;
  };
  std::array<char, 256> name{};
  std::size_t memory_bytes = 0;
  AK_CUDA(cuDeviceGetName, name.data(), static_cast<int>(name.size()), card);
  AK_CUDA(cuDeviceTotalMem, &memory_bytes, card);
  const double transfers_per_second = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  return {
      .name = name.data(),
      .capability = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
      .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
      .shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
      .shared_bytes_per_multiprocessor =
          attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
      .l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
      .memory_bytes = static_cast<std::int64_t>(memory_bytes),
      .clock_hz = 1e3 * attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
      .memory_bytes_per_second =
          transfers_per_second * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
      .driver = driver};
}

class GpuDevice : public Device {
 public:
  GpuDevice(int index, Inputs inputs)
      : id_{index}, card_(activate_card(index)), memory_(index, inputs) {}

  DeviceId id() const override { return id_; }

  const Machine& machine() const override { return machine_; }

  std::unique_ptr<Module> load(const std::string& binary) override {
    return std::make_unique<GpuModule>(binary);
  }

  std::unique_ptr<Buffer> allocate(const ak::Extent& extent) override {
    return memory_.allocate(extent);
  }

  long long free_bytes() override {
    std::size_t free = 0;
    std::size_t total = 0;
    AK_CUDA(cuMemGetInfo, &free, &total);
    return static_cast<long long>(free);
  }

  // The driver has copied pageable memory by the time that this returns.
  void write(ak::Address begin, const void* source, std::size_t bytes) override {
    AK_CUDA(cuMemcpyHtoDAsync, begin, source, bytes, stream_.get());
  }

  void copy(ak::Address to, ak::Address from, std::size_t bytes) override {
    AK_CUDA(cuMemcpyDtoDAsync, to, from, bytes, stream_.get());
  }

  void set_bytes(ak::Address begin, unsigned char value, std::size_t bytes) override {
    AK_CUDA(cuMemsetD8Async, begin, value, bytes, stream_.get());
  }

  void launch(const KernelLaunch& launch) override {
    check_cuda(launch_on(stream_.get(), launch), "cuLaunchKernelEx");
  }

  void finish() override { AK_CUDA(cuStreamSynchronize, stream_.get()); }

  void read(ak::Address begin, void* destination, std::size_t bytes) override {
    AK_CUDA(cuMemcpyDtoHAsync, destination, begin, bytes, stream_.get());
    finish();
  }

  ak::TensorMap encode(const ak::TensorMapConfig& config, ak::Address tensor) override {
    return encode_tensor_map(config, tensor);
  }

  std::unique_ptr<Sequence> record(const std::vector<KernelLaunch>& launches) override {
    return std::make_unique<GpuSequence>(stream_.get(), launches);
  }

  int resident_blocks(const KernelLaunch& launch) override {
    const ak::Dim& block = launch.config.block;
    int blocks = 0;
    const CUresult result =
        AK_TRY_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &blocks,
                    static_cast<const GpuModule*>(launch.module)->function(launch.name),
                    static_cast<int>(block.x * block.y * block.z),
                    static_cast<std::size_t>(launch.config.shared_bytes));
    return result == CUDA_SUCCESS ? blocks : 0;
  }

  void set_profiling(bool is_on) override {
    finish();
    // By name, since not every toolkit has the header that declares them.
    const char* name = is_on ? "cuProfilerStart" : "cuProfilerStop";
    check_cuda(cuda_driver().need<CUresult (*)()>(name)(), name);
  }

  CardConditions conditions() override { return monitor_.conditions(); }

 private:
  DeviceId id_;
  CUdevice card_;
  GpuMemory memory_;
  CardMonitor monitor_{pci_bus_id(card_)};
  Machine machine_ = describe_card(card_, monitor_.driver_version());
  Owned<CUstream> stream_ = make_stream();
};

}  // namespace

std::unique_ptr<Device> open_gpu(int index, Inputs inputs) {
  return std::make_unique<GpuDevice>(index, inputs);
}

}  // namespace autokernel
