#pragma once

#include <string>
#include <vector>

#include "autokernel/spec/target.hpp"

// The sizes that a user scores in place of a target's own.
namespace autokernel {

/// One shape a line. It is among Target::files, so it goes wherever the target does.
inline constexpr const char* kShapesFile = "shapes.txt";

inline constexpr const char* kSizeWeightRule = "a number from 1e-6 to 1e9";

constexpr bool is_size_weight(double weight) {
  return weight >= 1e-6 && weight <= 1e9;
}

/// Scores these shapes, such as "rows=5,width=1536,weight=3", on both devices. A field that a shape
/// leaves out has its default. With no shape, nothing changes. Throws Error.
void set_shapes(Target& target, const std::vector<std::string>& shapes);

/// Applies the target's kShapesFile, if it has one. Messages name `folder`.
void read_shapes_file(Target& target, const fs::path& folder);

/// The target's files but kShapesFile: those that define the operation.
SourceTree operation_files(const Target& target);

}  // namespace autokernel
