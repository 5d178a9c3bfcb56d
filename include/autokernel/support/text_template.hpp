#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace autokernel {

using TemplateValues = std::map<std::string, std::string, std::less<>>;

/// Replaces {{name}} with its value, and keeps {{#name}}...{{/name}} only if the value is not
/// empty. A section's tag takes its line feed along when it starts a line. Values are never
/// expanded again. Throws std::logic_error for an unknown name or an unclosed tag.
std::string fill_template(std::string_view text, const TemplateValues& values);

/// `text` in a Markdown fence that nothing in it can close; empty if `text` is blank.
std::string fenced(std::string_view text, std::string_view language = "");

}  // namespace autokernel
