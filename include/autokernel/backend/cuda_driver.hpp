#pragma once

#include <cuda.h>

#include <string>

#include "autokernel/support/shared_library.hpp"

namespace autokernel {

/// Throws Error, naming the fix, if no driver is installed.
const SharedLibrary& cuda_driver();

/// The newest CUDA that the driver supports, such as 12040, or 0 if there is no driver. Does not
/// start it.
int driver_cuda_version();

std::string cuda_error_text(CUresult result);

/// Throws Rejection if `result` is a kernel's fault, and Error for any other failure.
void check_cuda(CUresult result, const char* call);

}  // namespace autokernel

// Since 12.8, cuda.h has a version of this that older drivers lack. Every driver has the first.
#undef cuEventElapsedTime
// NOLINTNEXTLINE(readability-identifier-naming, readability-redundant-declaration)
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

// cuda.h renames functions to their current versions with macros, hence the second expansion.
#define AK_QUOTE(name) #name
#define AK_SYMBOL_NAME(name) AK_QUOTE(name)

/// Calls a driver function and gives its result.
#define AK_TRY_CUDA(function, ...)                                                                 \
  [] {                                                                                             \
    static const auto entry = cuda_driver().need<decltype(&(function))>(AK_SYMBOL_NAME(function)); \
    return entry;                                                                                  \
  }()(__VA_ARGS__)

/// Calls a driver function and throws if it fails.
#define AK_CUDA(function, ...) check_cuda(AK_TRY_CUDA(function, __VA_ARGS__), #function)
