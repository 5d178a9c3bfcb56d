#include "gpu_memory.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "autokernel/backend/cuda_driver.hpp"
#include "autokernel/core/rejection.hpp"

namespace autokernel {
namespace {

constexpr long long kLargestSpareBytes = 32 << 20;
constexpr std::size_t kMostSpares = 40;

CUmemAllocationProp memory_of_card(int index) {
  return {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, index}};
}

/// The driver numbers element types, swizzles and promotions by doubling from `first`.
int doublings(int value, int first) {
  int count = 0;
  for (; first <= value; first *= 2) ++count;
  return count;
}

}  // namespace

/// One reservation holds [guard][writable pieces][guard][read-only pieces][guard].
class GpuMapping {
 public:
  /// The extent's bytes are whole pages.
  explicit GpuMapping(const ak::Extent& extent) : extent(extent) {}
  GpuMapping(const GpuMapping&) = delete;
  GpuMapping& operator=(const GpuMapping&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): a driver that could map can also unmap.
  ~GpuMapping() {
    for (const CUdeviceptr piece : mapped_) AK_TRY_CUDA(cuMemUnmap, piece, extent.bytes);
    for (const auto handle : handles_) AK_TRY_CUDA(cuMemRelease, handle);
    if (reservation_ != 0) AK_TRY_CUDA(cuMemAddressFree, reservation_, reserved_bytes_);
  }

  /// Not in the constructor, so that the destructor undoes whatever part succeeded.
  void map(const CUmemAllocationProp& properties, Inputs inputs) {
    constexpr long long kGuardBytes = 64 << 20;
    const std::size_t view_bytes =
        (extent.pieces - 1) * extent.piece_stride_bytes + extent.bytes + kGuardBytes;
    reserved_bytes_ = kGuardBytes + 2 * view_bytes;
    AK_CUDA(cuMemAddressReserve, &reservation_, reserved_bytes_, 0, 0, 0);
    writable = reservation_ + kGuardBytes;
    read_only = inputs == Inputs::writable ? writable : writable + view_bytes;

    for (long long piece = 0; piece < extent.pieces; ++piece) {
      CUmemGenericAllocationHandle handle = 0;
      AK_CUDA(cuMemCreate, &handle, extent.bytes, &properties, 0);
      handles_.push_back(handle);
      const long long offset = piece * extent.piece_stride_bytes;
      map_piece(writable + offset, {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
      if (inputs == Inputs::writable) continue;
      map_piece(read_only + offset, {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READ});
    }
  }

  ak::Extent extent;
  CUdeviceptr writable = 0;
  CUdeviceptr read_only = 0;

 private:
  void map_piece(CUdeviceptr at, const CUmemAccessDesc& access) {
    AK_CUDA(cuMemMap, at, extent.bytes, 0, handles_.back(), 0);
    mapped_.push_back(at);
    AK_CUDA(cuMemSetAccess, at, extent.bytes, &access, 1);
  }

  CUdeviceptr reservation_ = 0;
  std::size_t reserved_bytes_ = 0;
  std::vector<CUmemGenericAllocationHandle> handles_;
  std::vector<CUdeviceptr> mapped_;
};

class GpuMemory::Loan : public Buffer {
 public:
  Loan(GpuMemory& owner, std::unique_ptr<GpuMapping> mapping, long long bytes)
      : spare_(owner.spare_), mapping_(std::move(mapping)) {
    slack_bytes = mapping_->extent.bytes - bytes;
    address = mapping_->writable + slack_bytes;
    read_only_address = mapping_->read_only + slack_bytes;
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() override {
    if (mapping_->extent.pieces > 1 || mapping_->extent.bytes > kLargestSpareBytes) return;
    spare_.push_back(std::move(mapping_));
    if (spare_.size() > kMostSpares) spare_.pop_front();
  }

 private:
  std::deque<std::unique_ptr<GpuMapping>>& spare_;
  std::unique_ptr<GpuMapping> mapping_;
};

GpuMemory::GpuMemory(int index, Inputs inputs) : index_(index), inputs_(inputs) {}

GpuMemory::~GpuMemory() = default;

std::unique_ptr<Buffer> GpuMemory::allocate(const ak::Extent& extent) {
  const CUmemAllocationProp properties = memory_of_card(index_);
  if (page_bytes_ == 0) {
    std::size_t bytes = 0;
    AK_CUDA(cuMemGetAllocationGranularity, &bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    page_bytes_ = static_cast<long long>(bytes);
  }
  ak::Extent pages = extent;
  pages.bytes = round_up(extent.bytes, page_bytes_);
  const auto spare = std::ranges::find_if(spare_, [&](const auto& mapping) {
    return pages.pieces == 1 && mapping->extent.bytes == pages.bytes;
  });
  std::unique_ptr<GpuMapping> mapping;
  if (spare == spare_.end()) {
    mapping = std::make_unique<GpuMapping>(pages);
    mapping->map(properties, inputs_);
  } else {
    mapping = std::move(*spare);
    spare_.erase(spare);
  }
  return std::make_unique<Loan>(*this, std::move(mapping), extent.bytes);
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
