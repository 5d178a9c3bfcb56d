#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "autokernel/core/dtype.hpp"
#include "autokernel/core/machine.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel {

using Parameters = std::map<std::string, std::int64_t>;

struct NamedSize {
  std::string name;
  std::vector<std::int64_t> fields;  ///< In the order of Target::size_fields.
  double weight = 1;                 ///< In the score.
};

struct SizeSet {
  std::vector<NamedSize> scored;    ///< The public sizes: a `us_<name>` column each.
  std::vector<NamedSize> off_grid;  ///< Timed too, only so that they do not get slower.
  std::vector<NamedSize> replaced;  ///< The target's own, where a user has chosen other shapes.
};

/// The values of a size field that kernels must handle.
struct SizeLimit {
  std::int64_t min = 0;
  std::int64_t max = std::numeric_limits<int>::max();
  std::int64_t multiple_of = 1;

  bool operator==(const SizeLimit&) const = default;
};

/// A tensor's length along one axis: a size field, or else 1, times a fraction in lowest terms.
struct Dimension {
  std::string text;                  ///< As target.json has it.
  std::optional<std::size_t> field;  ///< An index into Target::size_fields.
  std::int64_t numerator = 1;
  std::int64_t denominator = 1;
};

struct TensorInfo {
  std::string name;
  DtypeInfo dtype;
  Role role = Role::input;
  std::vector<Dimension> shape;  ///< Empty if the target gives none.
  /// The least and the most that the harness scales an input by. Unset if it must leave it alone.
  std::optional<std::pair<double, double>> scales = {{1e-12, 1e6}};
  std::vector<Dimension> strides;  ///< In elements. Empty if it is dense.
  bool may_be_infinite = false;    ///< Otherwise an infinity that a call writes is wrong.

  bool is_output() const { return role == Role::output; }
  bool is_written() const { return is_output() || role == Role::in_place; }
  bool is_read() const { return !is_output(); }
};

/// A number that a call is given by value. It is timed at its default and checked over its range.
struct ScalarInfo {
  std::string name;
  DtypeInfo dtype;
  double default_value = 0;
  double least = 0;
  double most = 0;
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

/// Among a target's files, it marks one that was made from PyTorch code.
inline constexpr const char* kSignatureFile = "signature.json";

inline constexpr const char* kUsualPython = "python3";  ///< Without --python.

/// What --tolerance allows each value of a Python target's results: atol + rtol * |value|.
struct AccuracyBudget {
  double rtol = 0;
  double atol = 0;

  bool operator==(const AccuracyBudget&) const = default;
};

/// `used` is a verdict's worst error, which is a share of the budget.
std::string describe_budget(const AccuracyBudget& budget, std::optional<double> used);

/// An operation to optimise: the files of a target's folder, with parameter values chosen.
struct Target {
  std::string name;
  std::string summary;
  SourceTree files;
  std::map<std::string, SourceTree> kernels;  ///< That come with it: `naive`, and `smNN`.
  bool is_builtin = false;                    ///< Otherwise it is code that nobody has vouched for.
  /// What its kernels include as <autokernel/ptx/NAME>, so that a run's copy of the target outlives
  /// a change to the wrappers. If it is empty, they get the shipped ones.
  SourceTree ptx_headers;
  Parameters parameters;
  std::map<std::string, Parameters> value_names;  ///< By parameter, the words that --set takes.
  std::map<std::string, DtypeInfo> type_aliases;  ///< The types that parameters choose.
  std::vector<TensorInfo> tensors;
  std::vector<ScalarInfo> scalars;
  std::vector<std::string> size_fields;
  std::vector<std::int64_t> size_defaults;
  std::vector<SizeLimit> size_limits;
  std::vector<HiddenSizeKind> hidden_sizes;
  std::vector<InputFamily> families;
  SizeSet gpu_sizes;
  SizeSet cpu_sizes;
  std::optional<AccuracyBudget> budget;
  /// The interpreter that has the user's PyTorch. Empty unless the user has agreed to run the
  /// target's Python code.
  std::string python;

  /// Then its reference is the user's PyTorch code, and an error is the share of what PyTorch's own
  /// error, or else the budget, allows.
  bool is_python() const { return files.contains(kSignatureFile); }

  /// The tensors that a dependent launch may not read before it has waited.
  std::vector<std::string> late_tensors() const {
    std::vector<std::string> names;
    for (const TensorInfo& tensor : tensors) {
      if (tensor.role != Role::weight) names.push_back(tensor.name);
    }
    return names;
  }

  const SizeSet& sizes(bool on_cpu) const { return on_cpu ? cpu_sizes : gpu_sizes; }

  /// Markdown for the model: the operation, its sizes and the accuracy that it needs.
  const std::string& note() const { return files.at("note.md"); }
};

std::vector<std::string> builtin_target_names();

/// Reads a built-in target by its name, or a user's by its path. Throws Error for an unknown
/// target, a mistake in its files, an unknown parameter or an unsupported value.
Target load_target(const std::string& name_or_path, const Parameters& overrides = {});

/// As load_target, from the target's files and without its kernels. Messages name `folder`.
Target parse_target(const SourceTree& files, const Parameters& overrides,
                    const fs::path& folder = {});

/// The headers that a kernel of this target can include, by the name it includes them with.
SourceTree contract_headers(const Target& target);

/// The PTX wrappers that this build ships.
const SourceTree& shipped_ptx_headers();

/// Otherwise the target's copy of them is code that nobody has vouched for.
bool has_shipped_ptx_headers(const Target& target);

/// contract_headers as a model sees them: the PTX wrappers only by signature and comment, and only
/// those that the machine can run.
SourceTree headers_for_prompt(const Target& target, const Machine& machine);

/// What the target's own source can include, which is no PTX wrapper.
SourceTree target_headers(const Target& target);

}  // namespace autokernel
