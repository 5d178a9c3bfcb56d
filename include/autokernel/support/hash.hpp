#pragma once

#include <string>
#include <string_view>

namespace autokernel {

/// 64 hexadecimal digits.
std::string sha256(std::string_view bytes);

std::string encode_base64(std::string_view bytes);
/// Throws Error if `text` is not base64.
std::string decode_base64(std::string_view text);

}  // namespace autokernel
