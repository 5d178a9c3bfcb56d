#pragma once

#include <string>
#include <string_view>

#include "autokernel/harness/target.hpp"

namespace autokernel {

/// q_heads, kv_heads and head_dim from the text of a Hugging Face config.json. Throws Error if
/// they are missing, or if the model's attention is not what gqa-attn computes. `name` is the
/// file's, for messages.
Parameters parse_model_config(std::string_view text, const std::string& name);

/// Adds the parameters of a config.json, or of the one in a model's folder, to those of --set, and
/// checks them against `target`. Throws Error, also if the two disagree.
void apply_model_config(const fs::path& path, const Target& target, Parameters& parameters);

}  // namespace autokernel
