#include "branches.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "autokernel/judge/keep_rule.hpp"

namespace autokernel {
namespace {

constexpr int kStepsToPursue = 3;
constexpr int kStepsToFollowUp = 2;
constexpr int kMostSteps = 10;
/// A step that makes the branch this much faster is not counted against it.
constexpr double kProgress = 1.02;
constexpr double kSlowestDesign = 0.25;

/// Whether it clearly lost at a size, and its clear wins at others would be worth keeping alone.
bool is_split(const Experiment& experiment) {
  constexpr double kLeastWin = 0.015;
  constexpr double kLeastScoreGain = 0.0025;
  if (!experiment.verdict || experiment.verdict->runs.empty()) return false;
  bool has_lost = false;
  double won = 0;
  double weights = 0;
  for (const SizeTiming& size : experiment.verdict->runs.back().sizes) {
    if (size.scored) weights += size.weight;
    if (size.log_speedups.size() < 2) continue;
    const auto [mean, margin] = estimate({&size});
    has_lost = has_lost || mean + margin < 0;
    if (size.scored && mean > margin && mean >= kLeastWin) won += size.weight * mean;
  }
  return has_lost && won >= kLeastScoreGain * weights;
}

double gain_over(const Run& run, const Experiment& experiment, int other) {
  return run.reached_score(experiment).value_or(0) / run.reached_score(run.at(other)).value_or(1);
}

/// The branch that a correct kernel which was not kept opens, if any.
std::optional<Branch> branch_at(const Run& run, const Experiment& experiment) {
  const int id = experiment.id;
  if (is_split(experiment)) {
    const bool is_design = experiment.move == Move::fresh;
    return Branch{Move::follow_up, id, id, is_design ? kStepsToPursue : kStepsToFollowUp};
  }
  const bool shows_promise =
      experiment.move == Move::revisit
          ? gain_over(run, experiment, experiment.base.value_or(id)) >= kProgress
          : experiment.move == Move::fresh && experiment.last_speedup() >= kSlowestDesign;
  return shows_promise ? std::optional(Branch{Move::pursue, id, id, kStepsToPursue}) : std::nullopt;
}

/// Returns whether the branch stays open.
bool take_step(Branch& branch, const Run& run, const Experiment& step) {
  // A bad edit is how the model gives a branch up.
  if (step.leads() || step.status == Status::bad_edit) return false;
  const double gain = step.is_correct() ? gain_over(run, step, branch.head) : 0;
  // Tuning asks no model, and is free.
  if (!step.attempts.empty()) {
    ++branch.steps_taken;
    if (gain < kProgress) --branch.steps_left;
  }
  if (gain > 1) {
    branch.head = step.id;
    if (branch.move == Move::pursue && is_split(step)) {
      branch.move = Move::follow_up;
      branch.steps_left = std::max(branch.steps_left, kStepsToFollowUp);
    }
  }
  branch.steps_left = std::min(branch.steps_left, kMostSteps - branch.steps_taken);
  return branch.steps_left > 0;
}

}  // namespace

std::vector<Branch> open_branches(const Run& run) {
  std::map<int, Branch> by_root;
  for (const Experiment& experiment : run.since_baseline()) {
    if (experiment.branch) {
      const auto found = by_root.find(*experiment.branch);
      if (found != by_root.end() && !take_step(found->second, run, experiment))
        by_root.erase(found);
    } else if (experiment.is_correct() && !experiment.leads()) {
      if (const auto branch = branch_at(run, experiment)) by_root[experiment.id] = *branch;
    }
  }
  std::vector<Branch> open;
  open.reserve(by_root.size());
  for (const auto& [root, branch] : by_root) open.push_back(branch);
  std::ranges::stable_sort(open, {}, [](const Branch& one) { return one.move != Move::follow_up; });
  return open;
}

}  // namespace autokernel
