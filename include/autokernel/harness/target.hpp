#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "autokernel/support/source_tree.hpp"

namespace autokernel {

using Parameters = std::map<std::string, std::int64_t>;

struct NamedSize {
  std::string name;
  std::vector<std::int64_t> fields;  ///< In the order of Target::size_fields.
};

struct SizeSet {
  std::vector<NamedSize> scored;    ///< The public sizes: a `us_<name>` column each.
  std::vector<NamedSize> off_grid;  ///< Timed too, only so that they do not get slower.
};

struct TensorInfo {
  std::string name;
  std::string type;  ///< A key of element_types().
  bool is_output = false;
};

/// `id` names it in the target's CUDA source, and `name` in a verdict.
struct InputFamily {
  std::string id;
  std::string name;
  double tolerance = 0;
};

/// `name` tells a model the kind of size and never its numbers.
struct HiddenSizeKind {
  std::string id;
  std::string name;
};

/// An operation to optimise: the files of harness/targets/<name> with parameter values chosen.
struct Target {
  std::string name;
  std::string summary;
  SourceTree files;
  Parameters parameters;
  std::vector<TensorInfo> tensors;
  std::vector<std::string> size_fields;
  std::vector<std::int64_t> size_defaults;
  std::vector<HiddenSizeKind> hidden_sizes;
  std::vector<InputFamily> families;
  SizeSet gpu_sizes;
  SizeSet cpu_sizes;

  const SizeSet& sizes(bool on_cpu) const { return on_cpu ? cpu_sizes : gpu_sizes; }

  /// Markdown for the model: the operation, its sizes and the accuracy that it needs.
  const std::string& note() const { return files.at("note.md"); }
};

std::vector<std::string> builtin_target_names();

/// Throws Error for an unknown target, an unknown parameter or an unsupported value.
Target load_target(const std::string& name, const Parameters& overrides = {});

/// As load_target, from the target's files.
Target parse_target(const SourceTree& files, const Parameters& overrides);

/// The headers that a kernel of this target can include, by the name it includes them with.
SourceTree contract_headers(const Target& target);

/// contract_headers, with what the target's own source can include.
SourceTree target_headers(const Target& target);

/// The C++ type of each tensor type.
const std::map<std::string, std::string>& element_types();

}  // namespace autokernel
