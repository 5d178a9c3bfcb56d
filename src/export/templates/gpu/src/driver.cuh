#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string>

#include "failure.cuh"

namespace ak::host {

inline void check(cudaError_t result, const char* action) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  const bool has_no_gpu = result == cudaErrorNoDevice || result == cudaErrorInsufficientDriver;
  throw Failure(has_no_gpu ? MY_OP_WRONG_GPU : MY_OP_CUDA_ERROR,
                std::string("CUDA could not ") + action + ": " + cudaGetErrorString(result) + '.' +
                    (has_no_gpu ? " Check nvidia-smi and CUDA_VISIBLE_DEVICES, and build with a "
                                  "toolkit that the driver supports."
                                : ""));
}

// Asked of the runtime, so that the library links and loads where there is no driver.
inline void* find_in_driver(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), "start");
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), "start");
#endif
  if (function != nullptr) return function;
  throw Failure(MY_OP_WRONG_GPU, std::string("The driver has no ") + name + ". Update it.");
}

#define AK_DRIVER(name)                                  \
  [] {                                                   \
    static void* const function = find_in_driver(#name); \
    return reinterpret_cast<decltype(&name)>(function);  \
  }()

inline void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  const char* cause = "unknown error";
  AK_DRIVER(cuGetErrorString)(result, &cause);
  throw Failure(MY_OP_CUDA_ERROR, std::string("CUDA could not ") + action + ": " + cause + '.');
}

// Lets this thread allocate, load and wait while a capture is under way.
struct RelaxedCapture {
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode); }
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
};

}  // namespace ak::host
