#pragma once

#include <string>

#include "autokernel/plan/model_plan.hpp"
#include "commands.hpp"

// `profile` for a model that PyTorch runs. The work is in src/torch/autokernel_torch/profile.
namespace autokernel {

/// A folder, a .json file, FILE.py or FILE.py:NAME.
bool names_pytorch_model(const std::string& model);

/// Whether a flag was given that only a Hugging Face model takes.
bool has_length_flags(const Arguments& arguments);

/// Its targets may be none. Throws Error.
ModelPlan profile_pytorch_model(const Arguments& arguments);

/// Where the time goes, as a table for each phase. Empty if the model was not timed.
std::string describe_phases(const ModelPlan& plan);

}  // namespace autokernel
