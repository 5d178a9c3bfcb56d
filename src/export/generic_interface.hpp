#pragma once

#include "autokernel/export/bundle.hpp"
#include "autokernel/support/text_template.hpp"

// The C and Python interface that any target gets, from what its target.json says.
namespace autokernel {

/// By the placeholders of templates/generic.
TemplateValues generic_placeholders(const Bundle& bundle);

/// What compiles the target's describe() for the host, and the JSON that the package reads.
SourceTree generic_support_files(const Bundle& bundle);

}  // namespace autokernel
