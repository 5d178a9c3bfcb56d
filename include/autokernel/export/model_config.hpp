#pragma once

#include <string>
#include <string_view>

#include "autokernel/spec/target.hpp"

namespace autokernel {

struct ModelConfig {
  Parameters parameters;  ///< q_heads, kv_heads and head_dim.
  std::string dtype;      ///< Empty if the file gives none.
};

/// From the text of a Hugging Face config.json. Throws Error if the heads are missing, or unless
/// the model's attention is known to be what gqa-attn computes. `name` is the file's, for messages.
ModelConfig parse_model_config(std::string_view text, const std::string& name);

/// Adds the parameters of a config.json, or of the one in a model's folder, to those of --set, and
/// checks them against `target`. Throws Error, also if the two disagree. Tells of a dtype other
/// than bfloat16 on standard error.
void apply_model_config(const fs::path& path, const Target& target, Parameters& parameters);

}  // namespace autokernel
