#pragma once

#include <memory>

#include "autokernel/harness/device.hpp"

namespace autokernel {

/// Device::allocate for the GPU with this index, whose context must be current.
std::unique_ptr<Buffer> allocate_on_gpu(int index, const ak::Extent& extent, Inputs inputs);

/// Device::encode for the GPU.
ak::TensorMap encode_tensor_map(const ak::TensorMapConfig& config, ak::Address tensor);

}  // namespace autokernel
