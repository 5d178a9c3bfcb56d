#include "autokernel/backend/shared_gpu_memory.hpp"

#include "autokernel/backend/cuda_driver.hpp"

namespace autokernel {

std::unique_ptr<SharedGpuMemory> SharedGpuMemory::allocate(std::size_t bytes) {
  auto memory = std::make_unique<SharedGpuMemory>();
  CUdeviceptr begin = 0;
  if (AK_TRY_CUDA(cuMemAlloc, &begin, bytes) != CUDA_SUCCESS) return nullptr;
  memory->address = begin;
  CUipcMemHandle exported{};
  if (AK_TRY_CUDA(cuIpcGetMemHandle, &exported, begin) != CUDA_SUCCESS) return nullptr;
  memory->handle.assign(std::begin(exported.reserved), std::end(exported.reserved));
  return memory;
}

// NOLINTNEXTLINE(bugprone-exception-escape): a driver that could allocate can also free.
SharedGpuMemory::~SharedGpuMemory() {
  if (address != 0) AK_TRY_CUDA(cuMemFree, address);
}

}  // namespace autokernel
