#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <autokernel/plan.hpp>
#include <bit>
#include <string>

#include "failure.cuh"

namespace ak::host {

// Asked of the runtime, so that the library links and loads where there is no driver.
inline auto find_tensor_map_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault), "find TMA");
#else
  check(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault), "find TMA");
#endif
  if (function == nullptr) throw Failure(Status::wrong_gpu, "The driver has no TMA. Update it.");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// The driver numbers element types, swizzles and promotions by doubling from `first`.
template <typename Enum>
Enum by_doubling(int value, int first) {
  return static_cast<Enum>(std::bit_width(static_cast<unsigned>(value / first)));
}

inline TensorMap encode(const TensorMapConfig& config, const void* tensor) {
  static const auto encoder = find_tensor_map_encoder();
  cuuint64_t dims[5];
  cuuint64_t strides[4];
  cuuint32_t box[5];
  const cuuint32_t steps[5] = {1, 1, 1, 1, 1};
  std::copy_n(config.dims, 5, dims);
  std::copy_n(config.stride_bytes, 4, strides);
  std::copy_n(config.box, 5, box);
  CUtensorMap map;
  const CUresult result =
      encoder(&map, by_doubling<CUtensorMapDataType>(config.element_bytes, 2), config.rank,
              static_cast<char*>(const_cast<void*>(tensor)) + config.offset_bytes, dims, strides,
              box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
              by_doubling<CUtensorMapSwizzle>(config.swizzle_bytes, 32),
              by_doubling<CUtensorMapL2promotion>(config.l2_promotion_bytes, 64),
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw Failure(Status::invalid_argument,
                  "The driver refused a TMA map of these tensors (error " + std::to_string(result) +
                      "). Pass contiguous tensors in this GPU's memory.");
  }
  return std::bit_cast<TensorMap>(map);
}

}  // namespace ak::host
