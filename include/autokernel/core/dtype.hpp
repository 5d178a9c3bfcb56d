#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "autokernel/core/judge_layout.hpp"

namespace autokernel {

/// What a call does with a tensor.
enum class Role {
  input,
  weight,  ///< An input that the call before does not write, so it may be read early.
  index,   ///< An input whose values say where to look, so the harness never changes them.
  output,
  in_place,
};

/// As target.json has them.
inline constexpr std::array<std::string_view, 5> kRoleNames = {"input", "weight", "index", "output",
                                                               "in_place"};

constexpr std::string_view role_name(Role role) {
  return kRoleNames.at(static_cast<std::size_t>(role));
}

struct DtypeInfo {
  ak::Dtype id;
  std::string_view name;  ///< In target.json.
  std::string_view cuda_type;
  int bytes;
  bool is_float;  ///< Then it has a NaN, which can mark what is unwritten, and it can be scaled.
  std::string_view torch_name;  ///< After "torch.".
};

/// Each needs a case in elements.cuh too.
inline constexpr std::array<DtypeInfo, 11> kDtypes = {{
    {ak::Dtype::bf16, "bf16", "__nv_bfloat16", 2, true, "bfloat16"},
    {ak::Dtype::f16, "f16", "__half", 2, true, "float16"},
    {ak::Dtype::f32, "f32", "float", 4, true, "float32"},
    {ak::Dtype::e4m3, "e4m3", "__nv_fp8_e4m3", 1, true, "float8_e4m3fn"},
    {ak::Dtype::e5m2, "e5m2", "__nv_fp8_e5m2", 1, true, "float8_e5m2"},
    {ak::Dtype::i8, "i8", "signed char", 1, false, "int8"},
    {ak::Dtype::i16, "i16", "short", 2, false, "int16"},
    {ak::Dtype::i32, "i32", "int", 4, false, "int32"},
    {ak::Dtype::i64, "i64", "long long", 8, false, "int64"},
    {ak::Dtype::u8, "u8", "unsigned char", 1, false, "uint8"},
    {ak::Dtype::boolean, "bool", "bool", 1, false, "bool"},
}};

constexpr std::optional<DtypeInfo> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kDtypes, name, &DtypeInfo::name);
  return found == kDtypes.end() ? std::nullopt : std::optional(*found);
}

}  // namespace autokernel
