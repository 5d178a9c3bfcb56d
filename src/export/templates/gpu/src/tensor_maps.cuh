#pragma once

#include <algorithm>
#include <autokernel/plan.hpp>
#include <bit>
#include <string>

#include "driver.cuh"

namespace ak::host {

// The driver numbers element types, swizzles and promotions by doubling from `first`.
template <typename Enum>
Enum by_doubling(int value, int first) {
  return static_cast<Enum>(std::bit_width(static_cast<unsigned>(value / first)));
}

inline TensorMap encode(const TensorMapConfig& config, const void* tensor) {
  cuuint64_t dims[5];
  cuuint64_t strides[4];
  cuuint32_t box[5];
  const cuuint32_t steps[5] = {1, 1, 1, 1, 1};
  std::copy_n(config.dims, 5, dims);
  std::copy_n(config.stride_bytes, 4, strides);
  std::copy_n(config.box, 5, box);
  CUtensorMap map;
  const CUresult result = AK_DRIVER(cuTensorMapEncodeTiled)(
      &map, by_doubling<CUtensorMapDataType>(config.element_bytes, 2), config.rank,
      static_cast<char*>(const_cast<void*>(tensor)) + config.offset_bytes, dims, strides, box,
      steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      by_doubling<CUtensorMapSwizzle>(config.swizzle_bytes, 32),
      by_doubling<CUtensorMapL2promotion>(config.l2_promotion_bytes, 64),
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    refuse("The driver refused a TMA map of these tensors (error " + std::to_string(result) +
           "). Pass contiguous tensors in this GPU's memory.");
  }
  return std::bit_cast<TensorMap>(map);
}

}  // namespace ak::host
