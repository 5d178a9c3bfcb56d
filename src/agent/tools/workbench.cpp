#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/text.hpp"
#include "tool_use.hpp"

namespace autokernel {
namespace {

const ToolSpec& tool_named(std::string_view name) {
  const auto found = std::ranges::find(tool_specs(), name, &ToolSpec::name);
  if (found != tool_specs().end()) return *found;
  std::vector<std::string> names;
  std::ranges::transform(tool_specs(), std::back_inserter(names), &ToolSpec::name);
  throw Error("There is no tool {}. The tools are: {}.", quoted_argument(name),
              fmt::join(names, ", "));
}

/// Refuses only what would waste the experiment and can be known without a card.
Submission submit_tool(const ToolUse& use) {
  constexpr std::size_t kSubmittedTextBytes = 2000;
  if (use.kernel_to_compile() == use.lab.best_kernel() || use.kernel == use.start) {
    throw Error("Nothing was submitted, since the kernel has not changed. `edit` it first.");
  }
  Verdict built;
  try {
    built = use.lab.inspect(use.kernel, false).verdict;
  } catch (const Error&) {
    built = {};  // Lab::submit waits for a worker that has failed.
  }
  if (built.outcome != Outcome::passed)
    throw Error("Nothing was submitted. {}", describe_fault(built));
  const auto text = [&](const char* name) {
    return shorten(printable(trim(use.arguments.get(name))), kSubmittedTextBytes);
  };
  return {text("hypothesis"), text("note")};
}

}  // namespace

const std::vector<ToolSpec>& tool_specs() {
  static const std::vector<ToolSpec> specs = [] {
    std::vector<ToolSpec> all;
    for (const auto& tool : nlohmann::ordered_json::parse(embedded_file("prompts/tools.json")))
      all.push_back({tool.at("name"), tool.at("description"), tool.at("input_schema").dump()});
    return all;
  }();
  return specs;
}

const std::string& tools_guide() {
  return embedded_file("prompts/tools.md");
}

ToolResult Workbench::call(std::string_view name, std::string_view arguments) {
  static const std::map<std::string_view, std::string (*)(const ToolUse&)> tools = {
      {"read", read_tool},      {"edit", edit_tool},   {"compile", compile_tool},
      {"check", check_tool},    {"bench", bench_tool}, {"disassemble", disassemble_tool},
      {"profile", profile_tool}};
  ToolResult result;
  try {
    const ToolUse use{lab_, extras_, start_, kernel_, {tool_named(name), arguments}};
    if (name == "submit") {
      result = {.text = "Submitted.", .submission = submit_tool(use)};
    } else {
      result.text = tools.at(name)(use);
    }
  } catch (const Error& error) {
    // A stop ends workers too, which says nothing that a model should be told.
    throw_if_stopped();
    result = {.text = error.what(), .is_error = true};
  }
  result.text = shorten(printable(result.text), kToolResultBytes);
  return result;
}

}  // namespace autokernel
