#pragma once

#include <array>
#include <string_view>

#include "autokernel/core/judge_layout.hpp"

namespace autokernel {

/// What a call does with a tensor.
enum class Role { input, output };

struct DtypeInfo {
  ak::Dtype id;
  std::string_view name;  ///< In target.json.
  std::string_view cuda_type;
  int bytes;
  bool is_float;  ///< Then it has a NaN, which can mark what is unwritten, and it can be scaled.
};

/// A float needs a case in scans.cuh's Floats too.
inline constexpr std::array<DtypeInfo, 3> kDtypes = {{
    {ak::Dtype::bf16, "bf16", "__nv_bfloat16", 2, true},
    {ak::Dtype::f32, "f32", "float", 4, true},
    {ak::Dtype::u8, "u8", "unsigned char", 1, false},
}};

}  // namespace autokernel
