#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "autokernel/spec/target.hpp"

// What `autokernel profile` writes: a folder with plan.json, which lists the parts of a model that
// are worth working on, and with the Python files that it names.
namespace autokernel {

inline constexpr const char* kPlanFile = "plan.json";
inline constexpr std::size_t kMostPlanShapes = 64;  ///< Of one target.
inline constexpr std::size_t kMostUntouchedParts = 1024;

enum class ModelKind { gguf, transformers, python };

/// What a share is a fraction of: the time of one step of the model, or the bytes that it reads.
enum class ShareBasis { time, bytes };

struct PlanShape {
  Parameters fields;  ///< By name. A size field that is left out has the target's default.
  double calls = 1;   ///< In one step.
  double share = 0;   ///< Of the whole step. It is the shape's weight in the target's score.

  bool operator==(const PlanShape&) const = default;
};

struct PlanTarget {
  std::string name;    ///< Unique in the plan, and fit to name a folder or a library.
  std::string target;  ///< A built-in target, or FILE.py or FILE.py:NAME in the plan's folder.
  Parameters parameters;
  std::vector<PlanShape> shapes;  ///< Empty for the target's own.
  double calls = 1;               ///< In one step, over all shapes.
  double share = 0;               ///< Of the whole step, from 0 to 1.
  /// Where it goes in the model, for the export: an object that only the kind's own code reads.
  nlohmann::json binding = nlohmann::json::object();

  bool operator==(const PlanTarget&) const = default;
};

/// A part of the step that no target covers.
struct UntouchedPart {
  std::string name;
  double share = 0;
  std::string why;

  bool operator==(const UntouchedPart&) const = default;
};

struct PlanModel {
  ModelKind kind = ModelKind::gguf;
  std::string source;   ///< The path that was profiled. It need not exist any more.
  std::string summary;  ///< One line for people.
  /// Such as the batch and lengths: an object that only the kind's own code reads.
  nlohmann::json details = nlohmann::json::object();

  bool operator==(const PlanModel&) const = default;
};

struct ModelPlan {
  PlanModel model;
  ShareBasis basis = ShareBasis::time;
  std::optional<double> step_us;     ///< Of the unchanged model, if it was timed.
  std::optional<std::string> card;   ///< The GPU that it was timed on, as the driver names it.
  std::optional<double> step_bytes;  ///< If they were counted.
  std::vector<PlanTarget> targets;   ///< At least one; the largest share first.
  std::vector<UntouchedPart> untouched;
  SourceTree files;  ///< The Python files beside plan.json.

  bool operator==(const ModelPlan&) const = default;
};

/// Whether the path is a folder with a plan.json, or that file.
bool is_plan(const fs::path& path);

/// The folder of a path that is_plan accepts.
fs::path plan_folder(const fs::path& path);

/// Of a path that is_plan accepts. Throws Error, with the field and the fix.
ModelPlan read_plan(const fs::path& path);

/// The text of plan.json.
std::string plan_text(const ModelPlan& plan);

/// Writes the Python files and then plan.json, so that a folder with a plan.json is whole.
void write_plan(const fs::path& folder, const ModelPlan& plan);

/// What --target would be for this entry of the plan in `folder`.
std::string target_argument(const fs::path& folder, const PlanTarget& entry);

/// What --shape would be for each of the entry's shapes, weighted by its share.
std::vector<std::string> shape_arguments(const PlanTarget& entry);

}  // namespace autokernel
