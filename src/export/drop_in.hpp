#pragma once

#include "autokernel/export/bundle.hpp"
#include "autokernel/support/text_template.hpp"

// What templates/python needs to stand in for the user's own function or module.
namespace autokernel {

TemplateValues drop_in_placeholders(const Target& target);

/// The user's code and its signature.
SourceTree drop_in_support_files(const Bundle& bundle);

}  // namespace autokernel
