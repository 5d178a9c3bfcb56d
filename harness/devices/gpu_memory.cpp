#include "autokernel/harness/gpu_memory.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "autokernel/harness/cuda_driver.hpp"
#include "autokernel/harness/rejection.hpp"

namespace autokernel {
namespace {

/// One reservation holds [guard][writable pieces][guard][read-only pieces][guard].
class GpuBuffer : public Buffer {
 public:
  GpuBuffer() = default;
  GpuBuffer(const GpuBuffer&) = delete;
  GpuBuffer& operator=(const GpuBuffer&) = delete;

  ~GpuBuffer() override {
    for (const CUdeviceptr piece : mapped_) AK_TRY_CUDA(cuMemUnmap, piece, piece_bytes_);
    for (const auto handle : handles_) AK_TRY_CUDA(cuMemRelease, handle);
    if (reservation_ != 0) AK_TRY_CUDA(cuMemAddressFree, reservation_, reserved_bytes_);
  }

  /// Not in the constructor, so that the destructor undoes whatever part succeeded.
  void allocate(int index, const ak::Extent& extent, Inputs inputs) {
    const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                         .location = {CU_MEM_LOCATION_TYPE_DEVICE, index}};
    std::size_t page_bytes = 0;
    AK_CUDA(cuMemGetAllocationGranularity, &page_bytes, &properties,
            CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    constexpr long long kGuardBytes = 64 << 20;
    piece_bytes_ = round_up(extent.bytes, static_cast<long long>(page_bytes));
    const std::size_t view_bytes =
        (extent.pieces - 1) * extent.piece_stride_bytes + piece_bytes_ + kGuardBytes;
    reserved_bytes_ = kGuardBytes + 2 * view_bytes;
    AK_CUDA(cuMemAddressReserve, &reservation_, reserved_bytes_, 0, 0, 0);

    for (long long piece = 0; piece < extent.pieces; ++piece) {
      CUmemGenericAllocationHandle handle = 0;
      AK_CUDA(cuMemCreate, &handle, piece_bytes_, &properties, 0);
      handles_.push_back(handle);
      const CUdeviceptr at = reservation_ + kGuardBytes + piece * extent.piece_stride_bytes;
      map(at, {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
      if (inputs == Inputs::writable) continue;
      map(at + view_bytes, {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READ});
    }
    slack_bytes = static_cast<long long>(piece_bytes_) - extent.bytes;
    address = reservation_ + kGuardBytes + slack_bytes;
    read_only_address = inputs == Inputs::writable ? address : address + view_bytes;
  }

 private:
  void map(CUdeviceptr at, const CUmemAccessDesc& access) {
    AK_CUDA(cuMemMap, at, piece_bytes_, 0, handles_.back(), 0);
    mapped_.push_back(at);
    AK_CUDA(cuMemSetAccess, at, piece_bytes_, &access, 1);
  }

  CUdeviceptr reservation_ = 0;
  std::size_t reserved_bytes_ = 0;
  std::size_t piece_bytes_ = 0;
  std::vector<CUmemGenericAllocationHandle> handles_;
  std::vector<CUdeviceptr> mapped_;
};

/// The driver numbers element types, swizzles and promotions by doubling from `first`.
int doublings(int value, int first) {
  int count = 0;
  for (; first <= value; first *= 2) ++count;
  return count;
}

}  // namespace

std::unique_ptr<Buffer> allocate_on_gpu(int index, const ak::Extent& extent, Inputs inputs) {
  auto buffer = std::make_unique<GpuBuffer>();
  buffer->allocate(index, extent, inputs);
  return buffer;
}

ak::TensorMap encode_tensor_map(const ak::TensorMapConfig& config, ak::Address tensor) {
  std::array<cuuint64_t, 5> dims{};
  std::array<cuuint64_t, 4> strides{};
  std::array<cuuint32_t, 5> box{};
  const std::array<cuuint32_t, 5> steps{1, 1, 1, 1, 1};
  std::copy_n(config.dims, dims.size(), dims.begin());
  std::copy_n(config.stride_bytes, strides.size(), strides.begin());
  std::copy_n(config.box, box.size(), box.begin());
  CUtensorMap encoded;
  const CUresult result =
      AK_TRY_CUDA(cuTensorMapEncodeTiled, &encoded,
                  static_cast<CUtensorMapDataType>(doublings(config.element_bytes, 2)), config.rank,
                  reinterpret_cast<void*>(tensor + config.offset_bytes), dims.data(),
                  strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                  static_cast<CUtensorMapSwizzle>(doublings(config.swizzle_bytes, 32)),
                  static_cast<CUtensorMapL2promotion>(doublings(config.l2_promotion_bytes, 64)),
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw Rejection(Outcome::violation,
                    "The driver refused a tensor map ({}). Its offset, strides and box row must be "
                    "multiples of 16 bytes, and the box row no wider than the swizzle.",
                    cuda_error_text(result));
  }
  ak::TensorMap map;
  static_assert(sizeof map == sizeof encoded);
  std::memcpy(&map, &encoded, sizeof map);
  return map;
}

}  // namespace autokernel
