#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autokernel/export/bundle.hpp"
#include "autokernel/plan/model_plan.hpp"

// One PyTorch package with the kernels of all of a plan's targets.
namespace autokernel {

struct PackagePart {
  PlanTarget entry;
  std::optional<Bundle> bundle;  ///< Unset if the target has no kernel.
};

/// The model with the kernels in it beside the model as it was, in one kind of step.
struct StepProof {
  std::string name;  ///< Such as "prefill".
  /// Each side's distance from the same model in fp32, as a share of the result's norm.
  double original_error = 0;
  double patched_error = 0;
  double original_us = 0;
  double patched_us = 0;
};

struct ModelProof {
  std::vector<StepProof> steps;
  std::string refusal;  ///< Why the patch must not be used; empty if it may be.
  std::string advice;   ///< How to use it, if it gains in one way and loses in another.
};

struct ModelPackage {
  std::string name;
  ModelPlan plan;
  std::vector<PackagePart> parts;  ///< At least one has a bundle.
  std::optional<ModelProof> proof;
  std::string why_not_proved;
};

/// Of a part's library, operator and inner package.
std::string part_name(const std::string& package, const PlanTarget& entry);

/// The text of card.json.
std::string package_card_json(const ModelPackage& package);

/// Every file of the export, by its path there.
SourceTree package_files(const ModelPackage& package);

/// Builds the package in a folder of its own, puts it into the plan's model and compares. Throws
/// Error if that cannot be done.
ModelProof prove_package(const ModelPackage& package, const std::string& python,
                         const JudgeOptions& options);

/// A line for each step.
std::string describe_proof(const ModelProof& proof);

}  // namespace autokernel
