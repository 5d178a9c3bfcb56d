#include <list>

#include "autokernel/loop/knobs.hpp"
#include "autokernel/loop/lineage.hpp"
#include "autokernel/loop/queue.hpp"
#include "autokernel/loop/search.hpp"
#include "autokernel/loop/threads.hpp"

namespace autokernel {
namespace {

constexpr std::size_t kStepsAhead = 4;

/// Gives every worker a neighbour of the best kernel.
class KnobSearch {
 public:
  KnobSearch(Lab& lab, Meter& meter) : lab_(lab), meter_(meter) {}
  KnobSearch(const KnobSearch&) = delete;
  KnobSearch& operator=(const KnobSearch&) = delete;
  ~KnobSearch() {
    if (!steps_.empty()) stop_threads([this] { steps_.clear(); });
  }

  Ending run() {
    for (;;) {
      std::optional<Ending> ending;
      while (!ending && std::ssize(steps_) < lab_.workers()) ending = start_step();
      if (steps_.empty()) return ending.value();
      while (!collect_verdict()) {
        lab_.observer().idle();
        steps_.front().verdict.wait_for(kThreadPollInterval);
      }
    }
  }

 private:
  struct Step {
    KnobChange change;
    int parent = 0;
    std::future<Verdict> verdict;
    Stopwatch watch;
  };

  /// In the order in which they will come if none of them wins.
  std::vector<KnobChange> next_changes() const {
    std::set<std::string> taken;
    for (const Experiment& experiment : lab_.run().since_baseline()) {
      taken.insert(experiment.source_hash);
    }
    for (const Step& step : steps_) taken.insert(hash_tree(step.change.kernel));
    const Experiment& best = lab_.run().best();
    const SourceTree previous_best = lab_.kernel_of(best.parent.value_or(best.id));
    std::vector<KnobChange> changes;
    while (changes.size() < kStepsAhead) {
      std::optional<KnobChange> change = next_knob_change(lab_.best_kernel(), previous_best, taken);
      if (!change) break;
      taken.insert(hash_tree(change->kernel));
      changes.push_back(std::move(*change));
    }
    return changes;
  }

  /// Returns why not, if there is no step to start.
  std::optional<Ending> start_step() {
    if (const auto ending = meter_.bars_experiment(static_cast<int>(steps_.size()))) return ending;
    judge_queued_candidates(lab_);
    const std::vector<KnobChange> changes = next_changes();
    if (changes.empty()) return Ending::out_of_knob_values;
    std::vector<SourceTree> kernels(changes.size());
    std::ranges::transform(changes, kernels.begin(), &KnobChange::kernel);
    lab_.prepare(kernels);
    steps_.push_back({changes.front(), lab_.run().best().id, lab_.compare(kernels.front())});
    return std::nullopt;
  }

  bool collect_verdict() {
    const auto found =
        std::ranges::find_if(steps_, [](const Step& step) { return is_ready(step.verdict); });
    if (found == steps_.end()) return false;
    Step step = std::move(*found);
    steps_.erase(found);
    const Verdict verdict = step.verdict.get();
    // The round comes back to this value, as a change to the new best kernel.
    if (lab_.is_stale(verdict, step.parent)) return true;

    const std::string provider(kSweepProvider);
    Experiment experiment{
        .hypothesis = step.change.description, .provider = provider, .model = provider};
    experiment.parent = step.parent;
    experiment.status = status_of(verdict.outcome);
    experiment.reason = verdict.reason;
    experiment.seconds = step.watch.elapsed().count();
    experiment.verdict = verdict;
    lab_.record({std::move(experiment), step.change.kernel});
    meter_.count_experiment();
    return true;
  }

  Lab& lab_;
  Meter& meter_;
  std::list<Step> steps_;  ///< Those being judged, oldest first.
};

}  // namespace

Ending search_knobs(Lab& lab, const Limits& limits) {
  Meter meter(lab.run(), limits);
  try {
    return KnobSearch(lab, meter).run();
  } catch (const Stopped&) {
    return meter.cause_of_stop();
  }
}

}  // namespace autokernel
