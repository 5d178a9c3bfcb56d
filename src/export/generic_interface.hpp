#pragma once

#include <map>
#include <string>

#include "autokernel/harness/target.hpp"

// The C and Python interface that any target gets, from what its target.json says.
namespace autokernel {

/// By the placeholders of templates/generic.
std::map<std::string, std::string> generic_placeholders(const Target& target);

/// What compiles the target's describe() for the host, and `package`'s signature.json.
SourceTree generic_support_files(const Target& target, const std::string& package);

}  // namespace autokernel
