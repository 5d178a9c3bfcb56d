#include "autokernel/loop/lab.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "autokernel/edit/edit.hpp"
#include "autokernel/loop/lineage.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

constexpr int kJudgeTries = 5;
/// With the pauses between them, about an hour.
constexpr int kTriesToReach = 32;

constexpr const char* kUnsoundBestAdvice =
    "Run `autokernel doctor`. If the machine is sound, mend a copy of best/ and start from it, "
    "with --from and another --run.";

Finding baseline_finding(const SourceTree& kernel, const Verdict& verdict, std::string hypothesis) {
  return {{.status = Status::baseline,
           .score = 1.0,
           .hypothesis = std::move(hypothesis),
           .seconds = verdict.seconds,
           .source_hash = hash_tree(kernel),
           .verdict = verdict}};
}

double geometric_mean_us(const Verdict& verdict) {
  double log_sum = 0;
  int count = 0;
  for (const SizeTiming& size : verdict.runs.at(0).sizes) {
    if (!size.scored || !size.candidate_us) continue;
    log_sum += std::log(*size.candidate_us);
    ++count;
  }
  return count > 0 ? std::exp(log_sum / count) : 1;
}

std::string machine_change(const Machine& before, const Machine& now) {
  if (before.name != now.name) return fmt::format("the card is now {}", now.name);
  if (before.driver != now.driver) return fmt::format("the driver is now {}", now.driver);
  if (before.nvrtc != now.nvrtc) return fmt::format("NVRTC is now {}", now.nvrtc);
  if (before.harness_hash != now.harness_hash) return "the harness has changed";
  return "the device's properties have changed";
}

void require_sound(Judge& judge, const SourceTree& rival) {
  const Verdict verdict = judge.bench(rival, random_seed(), false);
  if (verdict.outcome == Outcome::passed) return;
  throw Error("the kernel to beat is now rejected as {}: {} {}", to_string(verdict.outcome),
              verdict.reason, kUnsoundBestAdvice);
}

}  // namespace

Lab::Lab(RunWriter& writer, const std::vector<Worker>& workers, const Target& target,
         Observer observer, Seconds first_pause)
    : writer_(writer),
      judges_(workers, observer.notice),
      target_(target),
      observer_(std::move(observer)),
      first_pause_(first_pause) {}

SourceTree Lab::kernel_of(int id) const {
  return id == run().best().id ? best_kernel_ : rebuild_kernel(run(), id);
}

Verdict Lab::start(const SourceTree& kernel, const std::string& name) {
  Verdict verdict = bench(kernel);
  if (verdict.outcome != Outcome::passed) return verdict;

  RunInfo info{.target = target_.name,
               .parameters = target_.parameters,
               .from = name,
               .machine = judges_.machine()};
  const SizeSet& sizes = info.machine.is_cpu ? target_.cpu_sizes : target_.gpu_sizes;
  for (const NamedSize& size : sizes.scored) info.sizes.push_back(size.name);
  writer_.start(std::move(info), kernel, &target_);
  best_kernel_ = kernel;
  publish(baseline_finding(kernel, verdict, fmt::format("The starting kernel, {}.", name)), "");
  return verdict;
}

Verdict Lab::resume() {
  if (run().info.machine.is_cpu != judges_.machine().is_cpu) {
    throw Error("CPU and GPU figures cannot share {}. Name another folder with --run.",
                run().folder.string());
  }
  const Experiment& best = run().best();
  best_kernel_ = rebuild_kernel(run(), best.id);
  write_best(kernel_of(best.parent.value_or(best.id)));
  write_ledger();
  return renew_baseline();
}

void Lab::heed_retractions() {
  take_in_retractions();
  const Verdict verdict = renew_baseline();
  if (verdict.outcome == Outcome::passed) return;
  throw Error("the kernel to fall back on is rejected as {}: {}", to_string(verdict.outcome),
              verdict.reason);
}

void Lab::take_in_retractions() {
  const Experiment& was_best = run().best();
  if (was_best.is_retracted) return;
  const std::size_t known = run().retractions.size();
  writer_.take_in_retractions();
  if (run().retractions.size() == known) return;
  if (was_best.is_retracted) {
    has_lost_its_best_ = true;
    observer_.notice(fmt::format("Experiment {} is retracted. {}", was_best.id, was_best.reason));
    best_kernel_ = rebuild_kernel(run(), run().best().id);
    write_best();
  }
  write_ledger();
}

Verdict Lab::renew_baseline() {
  for (;;) {
    const Experiment& latest = run().since_baseline().front();
    const Experiment& best = run().best();
    if (best.is_retracted) return run().retraction_of(best.source_hash)->verdict;
    const bool is_same_machine = latest.machine == judges_.machine();
    const std::size_t retractions = run().retractions.size();
    if (is_same_machine && latest.leads() && latest.retractions_checked == retractions) return {};

    const std::string cause = is_same_machine ? "a kernel has proved wrong"
                                              : machine_change(latest.machine, judges_.machine());
    observer_.notice(fmt::format("Measuring a new baseline, because {}.", cause));
    Verdict verdict = bench_again(best_kernel_, latest.machine.name);
    Finding finding = baseline_finding(
        best_kernel_, verdict, fmt::format("Experiment {} again, because {}.", best.id, cause));
    Experiment& baseline = finding.experiment;
    baseline.parent = best.id;
    baseline.retractions_checked = retractions;
    const Experiment& first = run().experiments.front();
    if (best.machine == judges_.machine()) {
      baseline.score = best.score;
    } else if (verdict.outcome == Outcome::passed && first.source_hash != best.source_hash) {
      // The old score is the old machine's, so the starting kernel is measured here too.
      const Verdict start = bench_again(kernel_of(first.id), latest.machine.name);
      baseline.seconds += start.seconds;
      if (start.outcome == Outcome::passed) {
        baseline.score = geometric_mean_us(start) / geometric_mean_us(verdict);
      } else {
        baseline.reason = fmt::format("The starting kernel is now {}, so scores count from here.",
                                      to_string(start.outcome));
      }
    }
    // Whatever has failed meanwhile, the baseline must pass that case too.
    take_in_retractions();
    if (run().retractions.size() > retractions) continue;
    if (verdict.outcome == Outcome::passed) publish(std::move(finding), "");
    return verdict;
  }
}

std::future<Verdict> Lab::compare(const SourceTree& candidate) {
  std::optional<Verdict> known;
  if (candidate == best_kernel_) {
    known = Verdict{.outcome = Outcome::duplicate,
                    .reason = "The edit leaves the best kernel as it is."};
  } else if (const Retraction* retraction = run().retraction_of(hash_tree(candidate))) {
    known = retraction->verdict;
  }
  std::set<std::string> judged = judged_code(run().since_baseline());
  for (const Retraction& retraction : run().retractions)
    judged.insert(retraction.verdict.code_hash);
  return std::async(std::launch::async, [this, known, candidate, best = best_kernel_, judged] {
    return known ? *known : contest(candidate, best, judged);
  });
}

bool Lab::is_stale(const Verdict& verdict, int parent) {
  heed_retractions();
  return run().at(parent).is_retracted ||
         (verdict.outcome == Outcome::passed && parent != run().best().id);
}

void Lab::prepare(const std::vector<SourceTree>& kernels) {
  if (workers() > 1) return;
  judges_.ask([&](Judge& judge) {
    judge.prepare(kernels);
    return Verdict{};
  });
}

std::future<Profile> Lab::profile(const std::vector<std::string>& sizes) {
  return std::async(std::launch::async, [this, sizes, best = best_kernel_] {
    Profile profile;
    judges_.ask([&](Judge& judge) {
      profile = judge.profile(best, sizes);
      return Verdict{};
    });
    return profile;
  });
}

void Lab::record_profile(BestProfile profile) {
  write_derived([&] { writer_.record_profile(std::move(profile)); });
}

bool Lab::beats(const SourceTree& candidate, const SourceTree& rival) {
  return contest(candidate, rival, {}).outcome == Outcome::passed;
}

Verdict Lab::contest(const SourceTree& candidate, const SourceTree& rival,
                     const std::set<std::string>& judged, std::optional<int> most_tries) {
  int lost_workers = 0;
  const auto call = [&](Judge& judge, std::uint64_t seed) -> Verdict {
    const bool is_suspect = lost_workers >= kJudgeTries;
    if (is_suspect) require_sound(judge, rival);
    try {
      return judge.compare(candidate, rival, seed, judged);
    } catch (const Unreachable&) {
      throw;
    } catch (const Error& error) {
      throw_if_stopped();
      if (is_parent_failure(error)) {
        std::unique_lock lock(witnesses_mutex_);
        const bool is_proof = witnesses_.insert(hash_tree(candidate)).second;
        lock.unlock();
        if (retract_failed_parent(run().folder, judge.machine().name, judge, rival, error,
                                  is_proof))
          return {.outcome = Outcome::duplicate, .reason = "The kernel to beat has proved wrong."};
      }
      ++lost_workers;
      if (!is_suspect) throw;
      if (is_parent_failure(error)) throw Error("{} {}", error.what(), kUnsoundBestAdvice);
      // This very worker was sound just now. The candidate must not end this and every later run.
      return {.outcome = Outcome::crashed,
              .reason = fmt::format("The harness failed on this kernel alone: {}", error.what())};
    }
  };
  return ask_judge(call, most_tries);
}

const Experiment& Lab::record(Finding finding) {
  Experiment& experiment = finding.experiment;
  const Experiment& parent = experiment.parent ? run().at(*experiment.parent) : run().best();
  experiment.parent = parent.id;
  if (experiment.status == Status::kept && parent.id != run().best().id) {
    throw std::logic_error("a kernel was to be kept that has not beaten the best one");
  }
  if (const auto speedup = experiment.speedup(1))
    experiment.score = parent.score.value() * *speedup;
  if (!finding.kernel) return publish(std::move(finding), "");

  const std::string diff = make_diff(kernel_of(parent.id), *finding.kernel);
  if (!diff.empty()) experiment.source_hash = hash_tree(*finding.kernel);
  if (experiment.status == Status::kept) best_kernel_ = *finding.kernel;
  return publish(std::move(finding), diff);
}

const Experiment& Lab::judge_and_record(Finding finding) {
  const Stopwatch watch;
  Experiment& experiment = finding.experiment;
  do {
    experiment.parent = run().best().id;
    experiment.verdict = compare(finding.kernel.value()).get();
  } while (is_stale(*experiment.verdict, *experiment.parent));
  experiment.status = status_of(experiment.verdict->outcome);
  experiment.reason = experiment.verdict->reason;
  experiment.seconds += watch.elapsed().count();
  return record(std::move(finding));
}

std::optional<std::string> Lab::measure_gain() {
  for (;;) {
    heed_retractions();
    const Experiment& first = run().experiments.front();
    if (first.source_hash == run().best().source_hash || run().gain) return std::nullopt;
    // The run's time may be up, so this sits out no outage.
    Verdict verdict{.outcome = Outcome::duplicate,
                    .reason = "The starting kernel has proved wrong."};
    if (!first.is_retracted) verdict = contest(best_kernel_, kernel_of(first.id), {}, kJudgeTries);
    const auto examine = [&](Judge& judge, std::uint64_t seed) {
      // A duplicate has not been checked.
      const bool is_checked = verdict.outcome != Outcome::duplicate;
      retract_if_wrong(run().folder, judge.machine().name, judge, best_kernel_,
                       is_checked ? verdict : judge.bench(best_kernel_, seed, false));
      return verdict;
    };
    ask_judge(examine, kJudgeTries);
    const std::size_t retractions = run().retractions.size();
    take_in_retractions();
    if (run().retractions.size() > retractions) continue;
    if (verdict.runs.empty())
      return fmt::format("{}: {}", to_string(verdict.outcome), verdict.reason);
    // There is a second run only after a win, so the first is the one without bias.
    writer_.record_gain({run().best().id, utc_now(), verdict.runs.front()});
    return std::nullopt;
  }
}

void Lab::adopt_digest(Digest digest) {
  writer_.adopt_digest(std::move(digest));
  write_ledger();
}

Verdict Lab::ask_once(const JudgeCall& call) {
  return judges_.ask([&](Judge& judge) {
    recall_failures(judge, run().folder);
    return call(judge, random_seed());
  });
}

Verdict Lab::ask_judge(const JudgeCall& call, std::optional<int> most_tries) {
  int faults = 0;
  int last_reached = 0;
  for (int tries = 1;; ++tries) {
    try {
      return ask_once(call);
    } catch (const Error& error) {
      throw_if_stopped();
      if (dynamic_cast<const Unreachable*>(&error) == nullptr) {
        ++faults;
        last_reached = tries;
      }
      // The try after kJudgeTries faults is the one that can tell whose they were.
      if (faults > kJudgeTries || tries - last_reached >= kTriesToReach || tries == most_tries)
        throw;
      const Seconds pause = first_pause_ * std::pow(4, std::min(tries, kJudgeTries - 1) - 1);
      observer_.notice(fmt::format("The harness failed and will try again in {:g} s: {}",
                                   pause.count(), error.what()));
      sleep_unless_stopped(pause);
    }
  }
}

Verdict Lab::bench(const SourceTree& kernel) {
  observer_.stage("measuring the baseline");
  const auto call = [&](Judge& judge, std::uint64_t seed) {
    return judge.bench(kernel, seed, false);
  };
  // Someone is still watching a run that has not begun, and should hear of a fault at once.
  return writer_.has_started() ? ask_judge(call) : ask_once(call);
}

Verdict Lab::bench_again(const SourceTree& kernel, const std::string& card) {
  if (const Retraction* known = run().retraction_of(hash_tree(kernel))) return known->verdict;
  Verdict verdict = bench(kernel);
  if (verdict.outcome == Outcome::passed) return verdict;
  return ask_judge([&](Judge& judge, std::uint64_t) {
    retract_if_wrong(run().folder, card, judge, kernel, verdict);
    return verdict;
  });
}

const Experiment& Lab::publish(Finding finding, const std::string& diff) {
  finding.experiment.machine = judges_.machine();
  const Experiment& experiment =
      writer_.record(std::move(finding.experiment), diff, finding.exchanges, finding.slot);
  if (experiment.leads()) write_best();
  write_ledger();
  observer_.recorded(experiment);
  if (experiment.verdict && experiment.verdict->export_check.starts_with(kExportUnchecked) &&
      !std::exchange(has_said_unchecked_, true)) {
    observer_.notice("A second build, to look for races, is " + experiment.verdict->export_check);
  }
  return experiment;
}

void Lab::write_best(const SourceTree& previous) {
  write_derived([&] {
    const SourceTree none;
    const auto moved_to = writer_.write_best(run().best().leads() ? best_kernel_ : none, previous);
    if (!moved_to) return;
    observer_.notice(fmt::format(
        "best/ had been edited, so it was moved to {} and rebuilt. To have those edits judged, "
        "give that folder to `autokernel try`.",
        moved_to->string()));
  });
}

void Lab::write_ledger() {
  write_derived([&] { writer_.write_ledger(); });
}

void Lab::write_derived(const std::function<void()>& write) {
  try {
    write();
  } catch (const std::runtime_error& error) {
    observer_.notice(
        fmt::format("A file is out of date until it can be written: {}", error.what()));
  }
}

}  // namespace autokernel
