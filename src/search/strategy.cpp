#include "strategy.hpp"

#include <map>

#include "autokernel/search/search.hpp"

namespace autokernel {
namespace {

constexpr double kWorthwhileGain = 1.01;
constexpr double kLeastPromisingSpeedup = 0.5;
constexpr int kStallExperiments = 4;
/// The prompt tells the model to ask for a side branch with this in its hypothesis.
constexpr std::string_view kRewriteMark = "[rewrite]";

/// How often kStallExperiments in a row have gained nothing worth the name.
int count_stalls(const Run& run) {
  int stalls = 0;
  int fruitless = 0;
  for (const Experiment& experiment : run.since_baseline()) {
    // Tuning and a provider's failures say nothing about the ideas of a stage.
    const bool tried_an_idea = !experiment.attempts.empty() &&
                               experiment.status != Status::refused &&
                               experiment.status != Status::model_error;
    if (experiment.status == Status::kept && experiment.last_speedup() >= kWorthwhileGain) {
      fruitless = 0;
    } else if (tried_an_idea && ++fruitless == kStallExperiments) {
      fruitless = 0;
      ++stalls;
    }
  }
  return stalls;
}

/// The oldest side branch with steps left whose root is not `busy`.
std::optional<Branch> open_branch(const Run& run, const std::set<int>& busy) {
  std::map<int, Branch> branches;
  for (const Experiment& experiment : run.since_baseline()) {
    if (is_rewrite(experiment) && is_promising(experiment) && !experiment.leads()) {
      branches[experiment.id] = {experiment.id, experiment.id};
    }
    const auto found = experiment.branch ? branches.find(*experiment.branch) : branches.end();
    if (found == branches.end()) continue;
    Branch& branch = found->second;
    if (!experiment.attempts.empty()) --branch.steps_left;
    if (is_promising(experiment) &&
        run.reached_score(experiment) > run.reached_score(run.at(branch.head))) {
      branch.head = experiment.id;
    }
    if (experiment.leads() || experiment.status == Status::bad_edit || branch.steps_left == 0) {
      branches.erase(found);
    }
  }
  for (const auto& [root, branch] : branches) {
    if (!busy.contains(root)) return branch;
  }
  return std::nullopt;
}

}  // namespace

bool is_promising(const Experiment& experiment) {
  const bool is_correct = experiment.status == Status::kept ||
                          experiment.status == Status::not_faster ||
                          experiment.status == Status::unconfirmed;
  return is_correct && experiment.last_speedup() >= kLeastPromisingSpeedup;
}

bool is_rewrite(const Experiment& experiment) {
  return !experiment.branch && experiment.hypothesis.find(kRewriteMark) != std::string::npos;
}

Assignment next_assignment(const Run& run, int lane, int lanes,
                           const std::set<int>& busy_branches) {
  return {lane, lanes, count_stalls(run), open_branch(run, busy_branches)};
}

}  // namespace autokernel
