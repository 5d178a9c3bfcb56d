#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "autokernel/spec/json_field.hpp"
#include "autokernel/spec/target.hpp"

// What target.json says of a size: whether it is allowed, and the shapes of its tensors.
namespace autokernel {

/// A number, or text such as "columns / 256 * 144". Needs the target's parameters and size fields.
Dimension parse_dimension(const JsonField& field, const Target& target, int least = 1);

/// Whether a tensor's shape or strides name the size field.
bool is_in_a_shape(const Target& target, std::size_t field);

/// The bytes from the tensor's first element to the end of its last; unset if it has no shape.
std::optional<double> shape_bytes(const TensorInfo& tensor, std::span<const std::int64_t> size);

/// The bytes of the tensor's elements, without the gaps that its strides leave. It needs a shape.
double element_bytes(const TensorInfo& tensor, std::span<const std::int64_t> size);

/// The first limit that the size breaks, such as "rows must be at least 1", but not its value.
std::optional<std::string> broken_size_limit(const Target& target,
                                             std::span<const std::int64_t> size);

}  // namespace autokernel
