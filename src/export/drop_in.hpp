#pragma once

#include "autokernel/export/bundle.hpp"
#include "autokernel/support/text_template.hpp"

// What templates/python needs to stand in for the user's own function or module.
namespace autokernel {

/// Those to which the export keeps. Empty unless the reference has failed at some size.
Sizes only_checked_sizes(const Bundle& bundle);

TemplateValues drop_in_placeholders(const Target& target);

/// The user's code and its signature.
SourceTree drop_in_support_files(const Bundle& bundle);

}  // namespace autokernel
