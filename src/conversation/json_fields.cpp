#include "autokernel/conversation/json_fields.hpp"

#include <vector>

namespace autokernel::model {
namespace {

constexpr std::size_t kMostDepth = 64;
constexpr int kMostFields = 1024;

/// The parser's own filter takes quadratic time over a long array.
std::string without_excess(std::string_view text) {
  std::string kept;
  std::vector<int> fields;  // Of each open object or array.
  bool is_in_string = false;
  bool is_escaped = false;
  for (const char byte : text) {
    const bool was_too_deep = fields.size() > kMostDepth;
    if (is_in_string) {
      is_in_string = is_escaped || byte != '"';
      is_escaped = !is_escaped && byte == '\\';
    } else if (byte == '"') {
      is_in_string = true;
    } else if (byte == '{' || byte == '[') {
      fields.push_back(0);
    } else if (!fields.empty() && (byte == '}' || byte == ']')) {
      fields.pop_back();
    } else if (!fields.empty() && byte == ':' && ++fields.back() > kMostFields) {
      return "null";
    }
    if (was_too_deep) continue;
    if (fields.size() > kMostDepth) {
      kept += "null";
    } else {
      kept += byte;
    }
  }
  return kept;
}

}  // namespace

Json parse_json(std::string_view text) {
  Json value = Json::parse(without_excess(text), nullptr, /*allow_exceptions=*/false);
  return value.is_discarded() ? Json() : std::move(value);
}

}  // namespace autokernel::model
