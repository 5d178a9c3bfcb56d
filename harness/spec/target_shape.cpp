#include "autokernel/spec/target_shape.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::int64_t kLargestFactor = std::numeric_limits<int>::max();

/// The value of a number or a parameter.
std::int64_t constant_factor(const std::string& word, const JsonField& field,
                             const Target& target) {
  if (target.parameters.contains(word)) return target.parameters.at(word);
  std::int64_t value = 0;
  const char* end = word.data() + word.size();
  if (!word.empty() && std::from_chars(word.data(), end, value).ptr == end) return value;
  std::vector<std::string> names = target.size_fields;
  for (const auto& [name, chosen] : target.parameters) names.push_back(name);
  field.refuse(
      fmt::format("has \"{}\" where a size field, a parameter or a number should stand between * "
                  "and /. {}",
                  shorten(word, 60), suggest_one_of(word, names)));
}

double value_at(const Dimension& dimension, std::span<const std::int64_t> size) {
  const std::int64_t steps = dimension.field ? size[*dimension.field] / dimension.denominator : 1;
  return static_cast<double>(steps) * static_cast<double>(dimension.numerator);
}

}  // namespace

Dimension parse_dimension(const JsonField& field, const Target& target, int least) {
  if (!field.is_text()) {
    const std::int64_t value = field.integer(least, kLargestFactor);
    return {.text = std::to_string(value), .numerator = value};
  }
  Dimension dimension{.text = field.text()};
  const std::string terms = '*' + dimension.text;
  for (std::size_t sign = 0; sign != std::string::npos;) {
    const bool divides = terms[sign] == '/';
    const std::size_t begin = sign + 1;
    sign = terms.find_first_of("*/", begin);
    const std::string word(trim(std::string_view(terms).substr(begin, sign - begin)));
    if (const auto named = std::ranges::find(target.size_fields, word);
        named != target.size_fields.end()) {
      if (divides || dimension.field) {
        field.refuse("multiplies two size fields or divides by one. Give each its own dimension.");
      }
      dimension.field = named - target.size_fields.begin();
      continue;
    }
    const std::int64_t factor = constant_factor(word, field, target);
    std::int64_t& product = divides ? dimension.denominator : dimension.numerator;
    if (factor < 1 || factor > kLargestFactor / product) {
      field.refuse(fmt::format("is out of range. Keep its factors from 1 to {}.", kLargestFactor));
    }
    product *= factor;
  }
  const std::int64_t common = std::gcd(dimension.numerator, dimension.denominator);
  dimension.numerator /= common;
  dimension.denominator /= common;
  if (!dimension.field && dimension.denominator != 1) {
    field.refuse("is not a whole number. Change it, or the parameters in it.");
  }
  return dimension;
}

bool is_in_a_shape(const Target& target, std::size_t field) {
  return std::ranges::any_of(target.tensors, [field](const TensorInfo& tensor) {
    return std::ranges::count(tensor.shape, std::optional(field), &Dimension::field) != 0 ||
           std::ranges::count(tensor.strides, std::optional(field), &Dimension::field) != 0;
  });
}

std::optional<double> shape_bytes(const TensorInfo& tensor, std::span<const std::int64_t> size) {
  if (tensor.shape.empty()) return std::nullopt;
  if (tensor.strides.empty()) return element_bytes(tensor, size);
  double last = 0;
  for (std::size_t i = 0; i < tensor.shape.size(); ++i) {
    last += (value_at(tensor.shape[i], size) - 1) * value_at(tensor.strides[i], size);
  }
  return (last + 1) * tensor.dtype.bytes;
}

double element_bytes(const TensorInfo& tensor, std::span<const std::int64_t> size) {
  double bytes = tensor.dtype.bytes;
  for (const Dimension& dimension : tensor.shape) bytes *= value_at(dimension, size);
  return bytes;
}

std::optional<std::string> broken_size_limit(const Target& target,
                                             std::span<const std::int64_t> size) {
  for (std::size_t i = 0; i < target.size_fields.size(); ++i) {
    const std::string& name = target.size_fields[i];
    const SizeLimit& limit = target.size_limits[i];
    if (size[i] < limit.min) return fmt::format("{} must be at least {}", name, limit.min);
    if (size[i] > limit.max) return fmt::format("{} must be at most {}", name, limit.max);
    if (size[i] % limit.multiple_of != 0) {
      return fmt::format("{} must be a multiple of {}", name, limit.multiple_of);
    }
  }
  return std::nullopt;
}

}  // namespace autokernel
