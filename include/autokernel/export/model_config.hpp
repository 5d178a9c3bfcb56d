#pragma once

#include <string>
#include <string_view>

#include "autokernel/spec/target.hpp"

namespace autokernel {

/// What gqa-attn computes, and what paged-attn does.
enum class Attention { dense, paged };

struct ModelConfig {
  Parameters parameters;  ///< All of that target's.
  std::string dtype;      ///< Empty if the file gives none.
};

/// From the text of a Hugging Face config.json. Throws Error if the heads are missing, or unless
/// the model's attention is known to be of that kind. `name` is the file's, for messages.
ModelConfig parse_model_config(std::string_view text, const std::string& name,
                               Attention attention = Attention::dense);

/// For a config.json, or the one in a model's folder: gqa-attn if that computes the model's
/// attention in its dtype, and otherwise paged-attn.
std::string target_for_model(const fs::path& path);

/// Adds the parameters of such a file to those of --set, and checks them against `target`. Throws
/// Error, also if the two disagree. Tells of a dtype that the target lacks on standard error.
void apply_model_config(const fs::path& path, const Target& target, Parameters& parameters);

}  // namespace autokernel
