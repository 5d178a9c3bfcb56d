// The two uses of next_knob_changes: a sweep of the best kernel, and the tuning of one change.
#include "knob_search.hpp"

#include <algorithm>
#include <utility>

#include "autokernel/search/knobs.hpp"
#include "autokernel/search/search.hpp"
#include "autokernel/support/error.hpp"
#include "scheduler.hpp"

namespace autokernel {
namespace {

constexpr double kLeastSpeedupToTune = 0.5;

bool declares(const std::vector<Knob>& knobs, const Knob& knob) {
  return std::ranges::any_of(knobs, [&](const Knob& other) {
    return other.name == knob.name && other.choices == knob.choices;
  });
}

/// Indices into find_knobs(kernel). A new design makes every knob of the files that it changes new.
std::set<std::size_t> new_knobs(const Lab& lab, const Experiment& experiment,
                                const SourceTree& kernel) {
  const std::vector<Knob> knobs = find_knobs(kernel);
  if (knobs.empty()) return {};
  SourceTree parent = lab.kernel_of(experiment.parent.value());
  const std::vector<Knob> in_parent = find_knobs(parent);
  const std::vector<Knob> in_base =
      experiment.base ? find_knobs(lab.kernel_of(*experiment.base)) : in_parent;
  std::set<std::size_t> indices;
  for (std::size_t index = 0; index < knobs.size(); ++index) {
    const Knob& knob = knobs[index];
    const bool is_rewritten =
        experiment.move == Move::fresh && parent[knob.file] != kernel.at(knob.file);
    if (is_rewritten || !(declares(in_parent, knob) || declares(in_base, knob)))
      indices.insert(index);
  }
  return indices;
}

SourceTree run_trials(Lab& lab, KnobClimb climb, int trials) {
  try {
    for (; trials > 0; --trials) {
      std::vector<SourceTree> upcoming = next_knob_changes(climb);
      if (upcoming.empty()) break;
      upcoming.resize(std::min<std::size_t>(upcoming.size(), trials));
      climb.tried.insert(hash_tree(upcoming.front()));
      if (lab.beats(upcoming, climb.leader))
        climb.previous_leader = std::exchange(climb.leader, upcoming.front());
    }
  } catch (const Unreachable&) {
    throw;
  } catch (const Error& error) {
    // The leader is a mere candidate and may be the cause. A broken machine will show again.
    lab.observer().notice(fmt::format("Tuning ends early: {}", error.what()));
  }
  return climb.leader;
}

class Sweep : public Searcher {
 public:
  Sweep(Lab& lab, Meter& meter) : lab_(lab), meter_(meter) {}

  int under_way() const override { return static_cast<int>(under_way_.size()); }

  Next choose() override {
    if (const auto ending = meter_.bars_experiment()) return {.ending = ending};
    if (meter_.under_way() >= lab_.workers()) return {};
    const Experiment& best = lab_.run().best();
    KnobClimb climb{lab_.best_kernel(), lab_.kernel_of(best.parent.value_or(best.id)), under_way_};
    for (const Experiment& judged : lab_.run().since_baseline())
      climb.tried.insert(judged.source_hash);
    const std::vector<SourceTree> upcoming = next_knob_changes(climb);
    if (upcoming.empty()) return {.ending = Ending::out_of_knob_values};

    const SourceTree& kernel = upcoming.front();
    const Experiment draft{
        .hypothesis = fmt::format("Set {}.", describe_knob_changes(climb.leader, kernel)),
        .provider = kSweepProvider,
        .model = kSweepProvider};
    // If it is withdrawn, the round comes back to this value, as a change to the new best kernel.
    Candidate candidate{{draft, best.id, kernel}};
    candidate.if_overtaken = Candidate::IfOvertaken::withdraw;
    candidate.upcoming = upcoming;
    const auto place = under_way_.insert(hash_tree(kernel)).first;
    return {[this, candidate, place]() mutable {
      const Finally begun = meter_.begin_experiment();
      if (lab_.submit(candidate) != nullptr) meter_.count_experiment();
      under_way_.erase(place);
    }};
  }

 private:
  Lab& lab_;
  Meter& meter_;
  std::set<std::string> under_way_;  ///< Their kernels' hashes.
};

}  // namespace

bool tune_new_knobs(Lab& lab, int id, int trials) {
  const Experiment experiment = lab.run().at(id);
  const bool is_near = experiment.leads() || experiment.last_speedup() >= kLeastSpeedupToTune;
  if (trials == 0 || !experiment.is_correct() || !is_near) return false;
  const SourceTree kernel = lab.kernel_of(id);
  const std::set<std::size_t> indices = new_knobs(lab, experiment, kernel);
  if (indices.empty()) return false;

  lab.observer().notice(fmt::format("Tuning the new knobs of experiment {}.", id));
  const Stopwatch watch;
  const SourceTree leader = run_trials(lab, {kernel, kernel, {hash_tree(kernel)}, indices}, trials);
  if (leader == kernel) return false;

  // The trials picked a winner, so none of them may count towards keeping it.
  const bool was_kept = experiment.leads();
  const Experiment draft{
      .base = was_kept ? std::nullopt : std::optional(id),
      .branch = was_kept ? std::nullopt : std::optional(experiment.branch.value_or(id)),
      .move = was_kept ? Move::improve : Move::pursue,
      .hypothesis =
          fmt::format("Experiment {} with {}.", id, describe_knob_changes(kernel, leader)),
      .provider = kTuneProvider,
      .model = kTuneProvider,
      .seconds = watch.elapsed().count()};
  Candidate candidate{{draft, was_kept ? id : experiment.parent.value(), leader}};
  return lab.submit(candidate) != nullptr;
}

Ending search_knobs(const Agenda& agenda, const Limits& limits) {
  Meter meter(agenda.account, limits);
  return schedule(agenda, meter, [&](Lab& lab) { return std::make_unique<Sweep>(lab, meter); });
}

}  // namespace autokernel
