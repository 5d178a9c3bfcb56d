#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/plan/model_plan.hpp"
#include "autokernel/store/night.hpp"

// The folder of a night over a plan: a copy of the plan, and below it a run for each target.
namespace autokernel {

struct PlanRun {
  fs::path folder;
  ModelPlan plan;
  std::vector<std::shared_ptr<const Run>> runs;  ///< As the plan's targets; null if not begun.

  Account account() const;
};

/// With those runs of `plan` that the folder has. Throws as read_run does.
PlanRun read_plan_run(const fs::path& folder, ModelPlan plan);

/// What a target's best kernel does to the model's time.
struct PartGain {
  /// What stands for the model's own code, from the most exact to the least.
  enum class Rival { profile, pytorch, start, none };

  Rival rival = Rival::none;
  double speedup = 1;  ///< Over the rival. It is under 1 where ours is slower.
  // Shares of the unchanged model's time. The model keeps its own code where ours is slower.
  double saved = 0;
  double spare = 0;  ///< What could still be saved; a guess unless `is_spare_measured`.
  bool is_spare_measured = false;
};

/// `index` is that of the plan's target.
PartGain gain_of_part(const PlanRun& whole, std::size_t index);

/// The enumerator's name.
std::string_view to_string(PartGain::Rival rival);

/// Such as "over PyTorch", or why there is no speed-up to give. `run` may be null.
std::string_view describe_rival(const PartGain& gain, const Run* run);

/// Such as "3 of 20".
std::string describe_kept(const Run& run);

/// The same for the whole model, estimated from each kernel's own time.
struct ModelGain {
  double speedup = 1;
  std::optional<double> before_us;  ///< Of a step, if the profile timed one.
  std::optional<double> after_us;
  std::optional<double> headroom;  ///< The most that the targets can still add, if it is known.
};

ModelGain gain_of_model(const PlanRun& whole);

std::string describe_step_time(double us);

/// How far the figures can be trusted.
std::string describe_estimate(const PlanRun& whole);

/// Such as "a step took 9.40 ms, and should now take 8.10 ms (1.160x)".
std::string describe_model_gain(const ModelGain& gain);

}  // namespace autokernel
