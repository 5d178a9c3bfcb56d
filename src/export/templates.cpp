#include "templates.hpp"

#include <fmt/format.h>

#include <cctype>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr const char* kTemplates = "src/export/templates/";

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

std::string renamed(const std::string& text, const std::string& original, const std::string& name) {
  return replace_all(replace_all(text, original, name), upper_case(original), upper_case(name));
}

}  // namespace

SourceTree templates_in(const std::string& folder) {
  return embedded_tree(kTemplates + folder);
}

void add_templates(SourceTree& files, const std::string& folder, const std::string& original,
                   const std::string& name, const TemplateValues& values) {
  for (const auto& [path, text] : templates_in(folder)) {
    const bool is_filled = path.ends_with(".in");
    const std::string own = renamed(text, original, name);
    files[renamed(is_filled ? path.substr(0, path.rfind('.')) : path, original, name)] +=
        is_filled ? fill_template(own, values) : own;
  }
}

std::string filled_template(const std::string& path, const std::string& name,
                            const TemplateValues& values) {
  return fill_template(renamed(embedded_file(kTemplates + path), "my_op", name), values);
}

std::string toml_escaped(const std::string& text) {
  return replace_all(replace_all(single_line(text), "\\", "\\\\"), "\"", "\\\"");
}

std::string plain_markdown(std::string text) {
  for (const char* mark : {"\\", "<", "[", "*", "`", "|"})
    text = replace_all(text, mark, fmt::format("\\{}", mark));
  return single_line(text);
}

}  // namespace autokernel
