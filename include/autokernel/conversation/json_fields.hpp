#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

// Servers omit, null and retype fields freely, so these readers never throw.
namespace autokernel::model {

/// What is sent back keeps the order in which it came.
using Json = nlohmann::ordered_json;

/// Null if `text` is not JSON, or has an object with too many fields to search. What is nested so
/// deeply that a copy could overflow the stack is read as null.
Json parse_json(std::string_view text);

/// Bytes that are not UTF-8 are replaced.
inline std::string json_text(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

/// Null unless `object` is an object that has the field.
inline const Json& field(const Json& object, const char* name) {
  static const Json null;
  const auto found = object.find(name);
  return found == object.end() ? null : *found;
}

inline std::string text_field(const Json& object, const char* name) {
  const Json& value = field(object, name);
  return value.is_string() ? value.get<std::string>() : std::string();
}

/// Unset for a number that cannot be a count of tokens.
inline std::optional<std::int64_t> count_field(const Json& object, const char* name) {
  const Json& value = field(object, name);
  if (!value.is_number() || value.get<double>() < 0 || value.get<double>() > 1e7) {
    return std::nullopt;
  }
  return value.get<std::int64_t>();
}

}  // namespace autokernel::model
