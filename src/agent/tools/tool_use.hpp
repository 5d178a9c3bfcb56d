#pragma once

#include <string>
#include <vector>

#include "autokernel/agent/tools.hpp"
#include "autokernel/conversation/json_fields.hpp"

namespace autokernel {

/// The arguments of a call, which fit its tool's schema. Models fill arguments that they do not
/// mean with null, 0, false or "", so one that is missing reads as those do.
class ToolArguments {
 public:
  /// Throws Error, worded for the model.
  ToolArguments(const ToolSpec& tool, std::string_view text);

  template <typename T = std::string>
  T get(const char* name) const {
    return has(name) ? values_.at(name).get<T>() : T{};
  }

  bool has(const char* name) const { return values_.contains(name) && !values_[name].is_null(); }

 private:
  model::Json values_;
};

/// One call of a tool.
struct ToolUse {
  Lab& lab;
  const WorkbenchExtras& extras;
  const SourceTree& start;
  SourceTree& kernel;
  ToolArguments arguments;

  const Machine& machine() const { return lab.run().since_baseline().front().machine; }

  /// The argument `file`, or else kernel.cu.
  std::string file() const;

  /// Throws Error if there is nothing to compile.
  const SourceTree& kernel_to_compile() const;
};

/// What a result that comes in parts may fill, before it says how to get the next part.
inline constexpr std::size_t kPartBytes = kToolResultBytes - 512;

/// A model's own text, fit to stand in a message.
std::string quoted_argument(std::string_view text);

/// What is wrong with a kernel that did not pass.
std::string describe_fault(const Verdict& verdict);

// The tools. Each throws Error, worded for the model, if it does not carry the call out.
std::string read_tool(const ToolUse& use);
std::string edit_tool(const ToolUse& use);
std::string compile_tool(const ToolUse& use);
std::string disassemble_tool(const ToolUse& use);
std::string check_tool(const ToolUse& use);
std::string bench_tool(const ToolUse& use);
std::string profile_tool(const ToolUse& use);

}  // namespace autokernel
