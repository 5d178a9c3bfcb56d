#pragma once

#include <string>

#include "autokernel/spec/target.hpp"
#include "autokernel/support/text_template.hpp"

// The C and Python interface that any target gets, from what its target.json says.
namespace autokernel {

/// By the placeholders of templates/generic.
TemplateValues generic_placeholders(const Target& target);

/// What compiles the target's describe() for the host, and `package`'s signature.json.
SourceTree generic_support_files(const Target& target, const std::string& package);

}  // namespace autokernel
