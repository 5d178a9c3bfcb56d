#include <fmt/ranges.h>

#include <algorithm>

#include "autokernel/support/text.hpp"
#include "tool_use.hpp"

namespace autokernel {
namespace {

/// What the value should be instead; empty if it fits.
std::string misfit(const model::Json& value, const model::Json& schema) {
  constexpr std::uint64_t kLargestInteger = 1'000'000'000;
  const std::string type = schema.at("type");
  if (type == "boolean") return value.is_boolean() ? "" : "true or false";
  if (type == "integer") {
    const bool fits = value.is_number_unsigned() && value.get<std::uint64_t>() <= kLargestInteger;
    return fits ? "" : fmt::format("a whole number from 0 to {}", kLargestInteger);
  }
  if (type == "array") {
    const bool fits = value.is_array() && std::ranges::all_of(value, &model::Json::is_string);
    return fits ? "" : "a list of strings";
  }
  if (!value.is_string()) return "a string";
  if (!schema.contains("enum") || value.get<std::string>().empty()) return "";
  const auto choices = schema["enum"].get<std::vector<std::string>>();
  if (std::ranges::count(choices, value.get<std::string>()) != 0) return "";
  return fmt::format("{}", fmt::join(choices, " or "));
}

}  // namespace

ToolArguments::ToolArguments(const ToolSpec& tool, std::string_view text) {
  if (text.size() > kReplyLimitBytes) {
    throw Error("The arguments are over {} MiB. Send less.", kReplyLimitBytes >> 20);
  }
  values_ = model::parse_json(trim(text).empty() ? "{}" : text);
  if (!values_.is_object()) {
    throw Error("The arguments are not one valid JSON object. Send them again, to this schema: {}",
                tool.input_schema);
  }
  const model::Json schema = model::Json::parse(tool.input_schema);
  const model::Json& properties = schema.at("properties");
  for (const auto& [name, value] : values_.items()) {
    if (!properties.contains(name)) {
      throw Error("`{}` has no argument {}. Its schema: {}", tool.name, quoted_argument(name),
                  tool.input_schema);
    }
    const std::string wanted = value.is_null() ? "" : misfit(value, properties[name]);
    if (!wanted.empty()) throw Error("`{}` must be {}.", name, wanted);
  }
  for (const std::string& name : schema.value("required", std::vector<std::string>())) {
    if (trim(get(name.c_str())).empty()) throw Error("`{}` needs `{}`.", tool.name, name);
  }
}

std::string ToolUse::file() const {
  const std::string name = arguments.get("file");
  if (name.empty()) return std::string(kKernelEntryFile);
  return name.starts_with("./") ? name.substr(2) : name;
}

const SourceTree& ToolUse::kernel_to_compile() const {
  if (kernel.empty()) throw Error("There is no kernel yet. Write kernel.cu with `edit`.");
  return kernel;
}

std::string quoted_argument(std::string_view text) {
  constexpr std::size_t kQuotedBytes = 100;
  return '`' + shorten(single_line(text.substr(0, 2 * kQuotedBytes)), kQuotedBytes) + '`';
}

}  // namespace autokernel
