#pragma once

#include "autokernel/spec/json_field.hpp"
#include "autokernel/spec/target.hpp"

namespace autokernel {

/// Reads the types, tensors and scalars of target.json. Needs the parameters and size fields.
void parse_signature(const JsonField& json, Target& target);

}  // namespace autokernel
