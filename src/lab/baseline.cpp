// What a lab's scores stand on: its baselines, and the measurement that closes a night.
#include <cmath>
#include <utility>

#include "autokernel/lab/lab.hpp"
#include "autokernel/lab/lineage.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

Experiment baseline_of(const SourceTree& kernel, const Verdict& verdict, std::string hypothesis) {
  return {.status = Status::baseline,
          .score = 1.0,
          .hypothesis = std::move(hypothesis),
          .seconds = verdict.seconds,
          .source_hash = hash_tree(kernel),
          .verdict = verdict};
}

Experiment blank_baseline(std::optional<int> parent) {
  return {.parent = parent, .hypothesis = "No kernel yet. The first that passes becomes the best."};
}

std::string why_measured_again(const Machine& before, const Machine& now) {
  if (before == now) return "a kernel has proved wrong";
  if (before.name != now.name) return fmt::format("the GPU is now {}", now.name);
  if (before.driver != now.driver) return fmt::format("the driver is now {}", now.driver);
  if (before.nvrtc != now.nvrtc) return fmt::format("NVRTC is now {}", now.nvrtc);
  if (before.harness_hash != now.harness_hash) return "the harness has changed";
  return "the device's properties have changed";
}

}  // namespace

Verdict Lab::start(const SourceTree& kernel, const std::string& name) {
  Verdict verdict;
  // Someone is still watching a run that has not begun, and should hear of a fault at once.
  if (!kernel.empty())
    ask([&](Judge& judge) { verdict = judge.bench(kernel, random_seed(), false); }, 1);
  if (verdict.outcome != Outcome::passed) return verdict;

  RunInfo info{.target = target_.name,
               .parameters = target_.parameters,
               .from = name,
               .machine = pool_.machine()};
  for (const auto& size : target_.sizes(info.machine.is_cpu).scored)
    info.sizes.push_back(size.name);
  writer_.start(std::move(info), kernel, &target_);
  best_kernel_ = kernel;
  publish({{kernel.empty()
                ? blank_baseline(std::nullopt)
                : baseline_of(kernel, verdict, fmt::format("The starting kernel, {}.", name))}});
  return verdict;
}

Verdict Lab::resume() {
  if (run().info.machine.is_cpu != pool_.machine().is_cpu) {
    throw Error("CPU and GPU figures cannot share {}. Name another folder with --run.",
                run().folder.string());
  }
  const Experiment& best = run().best();
  best_kernel_ = rebuild_kernel(run(), best.id);
  write_best(kernel_of(best.parent.value_or(best.id)));
  write_derived([&] { writer_.write_ledger(); });
  return renew_baseline();
}

void Lab::heed_retractions() {
  // Every verdict passes here, so no kernel is kept while a baseline is being measured.
  baton_.wait_until([&] { return !is_renewing_baseline_; });
  is_renewing_baseline_ = true;
  const Finally done([&] { is_renewing_baseline_ = false; });
  take_in_retractions();
  const Verdict verdict = renew_baseline();
  if (verdict.outcome == Outcome::passed) return;
  throw Error("the kernel to fall back on is rejected as {}: {}", to_string(verdict.outcome),
              verdict.reason);
}

bool Lab::take_in_retractions() {
  const Experiment& was_best = run().best();
  if (was_best.is_retracted) return false;
  const std::size_t known = run().retractions.size();
  writer_.take_in_retractions();
  if (run().retractions.size() == known) return false;
  if (was_best.is_retracted) {
    has_lost_its_best_ = true;
    observer_.notice(fmt::format("Experiment {} is retracted. {}", was_best.id, was_best.reason));
    best_kernel_ = rebuild_kernel(run(), run().best().id);
    write_best();
  }
  write_derived([&] { writer_.write_ledger(); });
  return run().retractions.size() > known;
}

Verdict Lab::renew_baseline() {
  for (;;) {
    const Experiment& latest = run().since_baseline().front();
    if (run().best().is_retracted) return run().retraction_of(run().best().source_hash)->verdict;
    if (run().best().is_blank()) {
      if (latest.machine != pool_.machine()) publish({{blank_baseline(run().best().id)}});
      return {};
    }
    if (latest.machine == pool_.machine() && !latest.is_retracted &&
        latest.retractions_checked == run().retractions.size()) {
      return {};
    }
    // Copies, since experiments may be given up during the measurements.
    const Experiment best = run().best();
    const Experiment first = run().start();
    const std::string card = latest.machine.name;
    const std::string cause = why_measured_again(latest.machine, pool_.machine());
    observer_.notice(fmt::format("Measuring a new baseline, because {}.", cause));
    Verdict verdict = bench_again(best_kernel_, card);
    Experiment baseline = baseline_of(
        best_kernel_, verdict, fmt::format("Experiment {} again, because {}.", best.id, cause));
    baseline.parent = best.id;
    baseline.retractions_checked = run().retractions.size();
    if (best.machine == pool_.machine()) {
      baseline.score = best.score;
    } else if (verdict.outcome == Outcome::passed && first.source_hash != best.source_hash) {
      // The old score is the old machine's, so the starting kernel is timed here too. As the
      // challenger it should lose at once, which spares it the long check.
      const Verdict start = contest(kernel_of(first.id), best_kernel_, {});
      baseline.seconds += start.seconds;
      if (!start.runs.empty()) {
        baseline.score = 1 / start.runs.front().speedup.value();
      } else {
        baseline.reason = fmt::format("The starting kernel is now {}, so scores count from here.",
                                      to_string(start.outcome));
      }
    }
    // Whatever has failed meanwhile, the baseline must pass that case too.
    if (take_in_retractions()) continue;
    if (verdict.outcome == Outcome::passed) publish({{std::move(baseline)}});
    return verdict;
  }
}

Verdict Lab::bench_again(const SourceTree& kernel, const std::string& card) {
  if (const Retraction* known = run().retraction_of(hash_tree(kernel))) return known->verdict;
  Verdict verdict;
  ask([&](Judge& judge) {
    verdict = judge.bench(kernel, random_seed(), false);
    retract_if_wrong(run().folder, card, judge, kernel, verdict);
  });
  return verdict;
}

std::optional<std::string> Lab::measure_gain() {
  // The run's time may be up, so this sits out no outage.
  constexpr int kTries = JudgePool::kFaults;
  for (;;) {
    heed_retractions();
    const Experiment& first = run().start();
    if (first.source_hash == run().best().source_hash || run().gain) return std::nullopt;
    Verdict verdict{.outcome = Outcome::duplicate,
                    .reason = "The starting kernel has proved wrong."};
    if (!first.is_retracted) verdict = contest(best_kernel_, kernel_of(first.id), {}, kTries);
    const auto examine = [&](Judge& judge) {
      const bool is_checked = verdict.outcome != Outcome::duplicate;
      retract_if_wrong(run().folder, judge.machine().name, judge, best_kernel_,
                       is_checked ? verdict : judge.bench(best_kernel_, random_seed(), false));
    };
    ask(examine, kTries);
    if (take_in_retractions()) continue;
    if (verdict.runs.empty())
      return fmt::format("{}: {}", to_string(verdict.outcome), verdict.reason);
    // There is a second run only after a win, so the first is the one without bias.
    writer_.record_gain({run().best().id, utc_now(), verdict.runs.front()});
    return std::nullopt;
  }
}

}  // namespace autokernel
