#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace ak::host {

enum class Status { ok, invalid_argument, wrong_gpu, cuda_error };

// Never leaves the library: the C interface turns it into a status and a message.
struct Failure : std::runtime_error {
  Failure(Status status, const std::string& message) : runtime_error(message), status(status) {}
  Status status;
};

inline void check(cudaError_t result, const char* action) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  const bool has_no_gpu = result == cudaErrorNoDevice || result == cudaErrorInsufficientDriver;
  throw Failure(has_no_gpu ? Status::wrong_gpu : Status::cuda_error,
                std::string("CUDA could not ") + action + ": " + cudaGetErrorString(result) + '.' +
                    (has_no_gpu ? " Check nvidia-smi and CUDA_VISIBLE_DEVICES, and build with a "
                                  "toolkit that the driver supports."
                                : ""));
}

inline thread_local std::string last_error;

template <typename Body>
Status status_of(Body body) noexcept {
  try {
    body();
    return Status::ok;
  } catch (const Failure& failure) {
    last_error = failure.what();
    return failure.status;
  } catch (const std::exception& error) {
    last_error = error.what();
    return Status::cuda_error;
  }
}

}  // namespace ak::host
