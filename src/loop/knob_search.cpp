#include "autokernel/loop/knobs.hpp"
#include "autokernel/loop/lineage.hpp"
#include "autokernel/loop/queue.hpp"
#include "autokernel/loop/search.hpp"

namespace autokernel {
namespace {

std::optional<KnobChange> next_step(const Lab& lab) {
  std::set<std::string> judged;
  for (const Experiment& experiment : lab.run().since_baseline()) {
    judged.insert(experiment.source_hash);
  }
  const Experiment& best = lab.run().best();
  return next_knob_change(lab.best_kernel(), lab.kernel_of(best.parent.value_or(best.id)), judged);
}

}  // namespace

Ending search_knobs(Lab& lab, const Limits& limits) {
  const std::string provider(kSweepProvider);
  Meter meter(limits);
  try {
    for (;; meter.count_experiment()) {
      if (const auto ending = meter.bars_experiment(0)) return *ending;
      judge_queued_candidates(lab);
      const std::optional<KnobChange> change = next_step(lab);
      if (!change) return Ending::out_of_knob_values;
      lab.judge_and_record(
          {{.hypothesis = change->description, .provider = provider, .model = provider},
           change->kernel});
    }
  } catch (const Stopped&) {
    return meter.cause_of_stop();
  }
}

}  // namespace autokernel
