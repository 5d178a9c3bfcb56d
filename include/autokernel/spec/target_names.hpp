#pragma once

#include <set>
#include <string>
#include <string_view>

#include "autokernel/spec/json_field.hpp"

// The names in a target.json end up in CUDA, C and Python source, in paths and in column headings.
namespace autokernel {

inline constexpr std::size_t kLongestTargetName = 40;

/// Lower-case letters, digits and inner '-' or '_', starting with a letter.
bool is_target_name(std::string_view name);

/// Hands out names that must differ from each other. Each method throws Error, at `field`.
class NameScope {
 public:
  /// `taken` are names that the harness uses beside them.
  explicit NameScope(std::set<std::string> taken = {}) : taken_(std::move(taken)) {}

  /// A name for source code.
  std::string identifier(const JsonField& field, const std::string& name);

  /// A size's name, which may also start with a digit and hold '-' and '.'.
  std::string label(const JsonField& field);

 private:
  std::string claim(const JsonField& field, const std::string& name);

  std::set<std::string> taken_;
};

}  // namespace autokernel
