#pragma once

#include <string>

#include "autokernel/support/source_tree.hpp"
#include "autokernel/support/text_template.hpp"

// How the folders of templates/ become an export's files.
namespace autokernel {

/// Empty if there is no such folder.
SourceTree templates_in(const std::string& folder);

/// Templates are working source under the name `original`, so that tools can check them. Those
/// that end in ".in" are filled in. A file that is there already is continued.
void add_templates(SourceTree& files, const std::string& folder, const std::string& original,
                   const std::string& name, const TemplateValues& values);

/// One file of a folder, filled in under another name than "my_op".
std::string filled_template(const std::string& path, const std::string& name,
                            const TemplateValues& values);

/// For the inside of a TOML string.
std::string toml_escaped(const std::string& text);

/// So that a user's words cannot become a link, an image, HTML or a table's next cell.
std::string plain_markdown(std::string text);

}  // namespace autokernel
