// Which kernel a model is given next, and what it is asked to do with it.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "autokernel/lab/lineage.hpp"
#include "autokernel/search/search.hpp"
#include "autokernel/support/error.hpp"
#include "branches.hpp"
#include "prospects.hpp"

namespace autokernel {
namespace {

constexpr int kStallExperiments = 4;

bool leaves_the_design(const Experiment& experiment) {
  return experiment.move == Move::fresh || experiment.move == Move::revisit;
}

struct Stalls {
  int count =
      0;  ///< How often kStallExperiments changes to the best kernel in a row have not paid.
  bool is_unanswered = false;  ///< Since the latest, nothing has paid or left the design.
  Move last_answer = Move::revisit;
};

Stalls stalls_of(const Run& run) {
  Stalls stalls;
  int fruitless = 0;
  for (const Experiment& experiment : run.since_baseline()) {
    if (has_paid(experiment)) fruitless = 0;
    if (has_paid(experiment) || leaves_the_design(experiment)) {
      if (stalls.is_unanswered && leaves_the_design(experiment))
        stalls.last_answer = experiment.move;
      stalls.is_unanswered = false;
    } else if (experiment.move == Move::improve && has_tried_an_idea(experiment) &&
               ++fruitless == kStallExperiments) {
      fruitless = 0;
      ++stalls.count;
      stalls.is_unanswered = true;
    }
  }
  return stalls;
}

/// The size with the most to gain, less what tries at it have missed. Empty if there is just one.
std::string size_to_aim_at(const Run& run, const std::vector<Experiment>& under_way) {
  std::map<std::string, int> misses;
  for (const Experiment& experiment : run.since_baseline()) {
    const std::string& aim =
        experiment.branch && has_paid(experiment) ? run.at(*experiment.branch).aim : experiment.aim;
    if (has_paid(experiment)) {
      misses[aim] = 0;
    } else if (has_tried_an_idea(experiment)) {
      ++misses[aim];
    }
  }
  // Counted twice, so that experiments side by side rather work on other code.
  for (const Experiment& draft : under_way) misses[draft.aim] += 2;
  const std::vector<SizeTiming> sizes = run.best_timings();
  if (sizes.size() < 2) return "";
  const auto prospect = [&](const SizeTiming& size) {
    return size.weight * spare_share(size).value_or(kGuessedSpareShare) *
           hope_after(misses[size.name]);
  };
  const auto most = std::ranges::max_element(sizes, {}, prospect);
  return prospect(*most) > 0 ? most->name : "";
}

/// A fast kernel that has had few experiments, and rather one of another design. A former best
/// kernel is such a one only if a new design took its place.
std::optional<int> kernel_to_revisit(const Run& run) {
  constexpr double kBonusForDesign = 0.25;
  constexpr double kCostOfVisit = 0.1;
  const auto is_of_new_design = [&](const Experiment& experiment) {
    return run.at(experiment.branch.value_or(experiment.id)).move == Move::fresh;
  };
  std::map<int, int> visits;  // By the root of a branch, so that a design's kernels share them.
  std::set<int> displaced;
  for (const Experiment& experiment : run.experiments) {
    if (experiment.move == Move::revisit && experiment.base)
      ++visits[run.at(*experiment.base).branch.value_or(*experiment.base)];
    if (experiment.leads() && experiment.parent && is_of_new_design(experiment))
      displaced.insert(*experiment.parent);
  }
  std::optional<int> chosen;
  double highest =
      -1;  // Nothing over e times slower, and nothing that was visited in vain for long.
  for (const ArchivedKernel& kernel : archive_of(run)) {
    const Experiment& experiment = run.at(kernel.id);
    if (experiment.leads() && !displaced.contains(kernel.id)) continue;
    const bool is_other_design = experiment.leads() || is_of_new_design(experiment);
    const double promise = std::log(kernel.speedup) + (is_other_design ? kBonusForDesign : 0) -
                           kCostOfVisit * visits[experiment.branch.value_or(kernel.id)];
    if (promise < highest) continue;
    highest = promise;
    chosen = kernel.id;
  }
  return chosen;
}

}  // namespace

Assignment next_assignment(const Run& run, const Circumstances& circumstances) {
  const std::vector<Experiment>& under_way = circumstances.under_way;
  const Stalls stalls = stalls_of(run);
  Assignment assignment{.start = {.origin = run.best().id},
                        .stage = stalls.count + static_cast<int>(under_way.size()),
                        .is_alone = circumstances.is_alone || !run.best().leads()};
  Experiment& draft = assignment.start.draft;
  draft.aim = size_to_aim_at(run, under_way);
  if (circumstances.only_improves || !run.best().leads()) return assignment;

  for (const Branch& branch : open_branches(run)) {
    if (std::ranges::count(under_way, branch.root, &Experiment::branch) > 0) continue;
    assignment.start = branch_from(run, branch.head);
    assignment.steps_left = branch.steps_left;
    draft.branch = branch.root;
    draft.move = branch.move;
    return assignment;
  }
  if (!stalls.is_unanswered || std::ranges::any_of(under_way, leaves_the_design)) return assignment;
  // Stalls are answered by a new design and by a return to the archive, in turns.
  const auto base = stalls.last_answer == Move::fresh ? kernel_to_revisit(run) : std::nullopt;
  if (base) assignment.start = branch_from(run, *base);
  draft.move = base ? Move::revisit : Move::fresh;
  return assignment;
}

Assignment assignment_on(const Run& run, std::optional<int> base) {
  Assignment assignment = next_assignment(run, {.only_improves = true});
  if (!base || *base == run.best().id) return assignment;
  if (!run.at(*base).is_correct()) {
    throw Error(
        "experiment {} is {}, so it has no correct kernel. See archive.tsv in {} for those that "
        "have.",
        *base, to_string(run.at(*base).status), run.folder.string());
  }
  assignment.start = branch_from(run, *base);
  assignment.start.draft.move = Move::revisit;
  return assignment;
}

}  // namespace autokernel
