#include "autokernel/support/text_template.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "autokernel/support/text.hpp"

namespace autokernel {

std::string fill_template(std::string_view text, const TemplateValues& values) {
  std::string result;
  std::string_view skipped_section;
  std::size_t done = 0;
  for (auto open = text.find("{{"); open != std::string_view::npos; open = text.find("{{", done)) {
    const std::size_t close = text.find("}}", open);
    if (close == std::string_view::npos) throw std::logic_error("a template has an unclosed tag");
    const std::string_view tag = text.substr(open + 2, close - open - 2);
    const bool is_section = tag.starts_with('#') || tag.starts_with('/');
    const std::string_view name = tag.substr(is_section ? 1 : 0);
    const auto value = values.find(name);
    if (value == values.end()) throw std::logic_error(fmt::format("no value for {}", name));

    if (skipped_section.empty()) {
      result += text.substr(done, open - done);
      if (!is_section) result += value->second;
      if (tag.starts_with('#') && value->second.empty()) skipped_section = name;
    } else if (tag.starts_with('/') && name == skipped_section) {
      skipped_section = {};
    }
    done = close + 2;
    const bool starts_line = open == 0 || text[open - 1] == '\n';
    if (is_section && starts_line && text.substr(done).starts_with('\n')) ++done;
  }
  if (!skipped_section.empty()) throw std::logic_error("a template has an unclosed section");
  return result.append(text.substr(done));
}

std::string fenced(std::string_view text, std::string_view language) {
  if (trim(text).empty()) return "";
  std::size_t longest = 2;
  std::size_t run = 0;
  for (const char c : text) {
    run = c == '`' ? run + 1 : 0;
    longest = std::max(longest, run);
  }
  const std::string fence(longest + 1, '`');
  return fmt::format("{0}{1}\n{2}{3}{0}", fence, language, text, text.ends_with('\n') ? "" : "\n");
}

}  // namespace autokernel
