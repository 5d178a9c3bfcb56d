#include "autokernel/backend/cuda_driver.hpp"

#include "autokernel/core/rejection.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

const SharedLibrary& driver_library() {
  static const SharedLibrary library = [] {
    SharedLibrary installed("libcuda.so.1");
    // WSL2 mounts Windows' driver here, and does not always tell the loader.
    return installed.is_open() ? std::move(installed)
                               : SharedLibrary("/usr/lib/wsl/lib/libcuda.so.1");
  }();
  return library;
}

}  // namespace

const SharedLibrary& cuda_driver() {
  if (!driver_library().is_open()) {
    throw Error(
        "no NVIDIA driver was found (libcuda.so.1). Install the driver, or rehearse "
        "without a GPU with --device cpu.");
  }
  return driver_library();
}

int driver_cuda_version() {
  int version = 0;
  if (driver_library().is_open()) AK_TRY_CUDA(cuDriverGetVersion, &version);
  return version;
}

std::string cuda_error_text(CUresult result) {
  const char* text = nullptr;
  AK_TRY_CUDA(cuGetErrorString, result, &text);
  return text != nullptr ? text : fmt::format("error {}", static_cast<int>(result));
}

void check_cuda(CUresult result, const char* call) {
  switch (result) {
    case CUDA_SUCCESS:
      return;
    case CUDA_ERROR_ILLEGAL_ADDRESS:
      throw Rejection(Outcome::crashed,
                      "The kernel made an illegal memory access: outside a tensor, scratch or "
                      "shared memory, or a write to an input. Check its bounds.");
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_LAUNCH_FAILED:
      throw Rejection(Outcome::crashed, "The kernel faulted: {}.", cuda_error_text(result));
    case CUDA_ERROR_LAUNCH_TIMEOUT:
      throw Rejection(Outcome::timeout, "The kernel ran until the display's watchdog stopped it.");
    case CUDA_ERROR_OUT_OF_MEMORY:
      throw Error("the GPU is out of memory ({}). Close other programs that use it.", call);
    default:
      throw Error("{} failed: {}. Check the GPU and its driver with nvidia-smi.", call,
                  cuda_error_text(result));
  }
}

}  // namespace autokernel
