#include "autokernel/loop/lab.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <stdexcept>

#include "autokernel/edit/edit.hpp"
#include "autokernel/loop/lineage.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/hash.hpp"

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

void require_sound(Judge& judge, const SourceTree& rival, std::uint64_t seed) {
  const Verdict verdict = judge.bench(rival, seed, false);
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
      first_pause_(first_pause),
      secret_seed_(writer.has_started() ? writer.run().info.seed : random_seed()),
      experiments_at_opening_(writer.run().experiments.size()) {}

SourceTree Lab::kernel_of(int id) const {
  return id == run().best().id ? best_kernel_ : rebuild_kernel(run(), id);
}

Verdict Lab::start(const SourceTree& kernel, const std::string& name) {
  Verdict verdict = bench(kernel);
  if (verdict.outcome != Outcome::passed) return verdict;

  RunInfo info{.target = target_.name,
               .parameters = target_.parameters,
               .from = name,
               .machine = judges_.machine(),
               .seed = secret_seed_};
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
  writer_.write_ledger();
  const bool is_same_machine = run().since_baseline().front().machine == judges_.machine();
  return is_same_machine ? Verdict{} : measure_on_new_machine();
}

Verdict Lab::measure_on_new_machine() {
  const std::string change =
      machine_change(run().since_baseline().front().machine, judges_.machine());
  observer_.notice(fmt::format("Measuring a new baseline, because {}.", change));
  Verdict verdict = bench(best_kernel_);
  if (verdict.outcome != Outcome::passed) return verdict;

  Finding finding = baseline_finding(best_kernel_, verdict,
                                     fmt::format("The best kernel again, because {}.", change));
  finding.experiment.parent = run().best().id;
  // The old score is the old machine's, so the starting kernel is measured here too.
  const SourceTree base = rebuild_kernel(run(), run().experiments.front().id);
  if (base != best_kernel_) {
    const Verdict start = bench(base);
    finding.experiment.seconds += start.seconds;
    if (start.outcome == Outcome::passed) {
      finding.experiment.score = geometric_mean_us(start) / geometric_mean_us(verdict);
    } else {
      finding.experiment.reason = fmt::format(
          "The starting kernel is now {}, so scores count from here.", to_string(start.outcome));
    }
  }
  publish(std::move(finding), "");
  return verdict;
}

std::future<Verdict> Lab::compare(const SourceTree& candidate) {
  return std::async(std::launch::async,
                    [this, candidate, best = best_kernel_,
                     judged = judged_code(run().since_baseline())]() -> Verdict {
                      if (candidate != best) return contest(candidate, best, judged);
                      return {.outcome = Outcome::duplicate,
                              .reason = "The edit leaves the best kernel as it is."};
                    });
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

bool Lab::beats(const SourceTree& candidate, const SourceTree& rival) {
  return contest(candidate, rival, {}).outcome == Outcome::passed;
}

Verdict Lab::contest(const SourceTree& candidate, const SourceTree& rival,
                     const std::set<std::string>& judged) {
  int lost_workers = 0;
  return ask_judge([&](Judge& judge, std::uint64_t seed) -> Verdict {
    const bool is_suspect = lost_workers >= kJudgeTries;
    if (is_suspect) require_sound(judge, rival, next_seed());
    try {
      return judge.compare(candidate, rival, seed, judged);
    } catch (const Unreachable&) {
      throw;
    } catch (const Error& error) {
      throw_if_stopped();
      ++lost_workers;
      if (!is_suspect) throw;
      if (std::string_view(error.what()).find(kParentFailure) != std::string::npos) {
        throw Error("{} {}", error.what(), kUnsoundBestAdvice);
      }
      // This very worker was sound just now. The candidate must not end this and every later run.
      return {.outcome = Outcome::crashed,
              .reason = fmt::format("The harness failed on this kernel alone: {}", error.what())};
    }
  });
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
  experiment.verdict = compare(finding.kernel.value()).get();
  experiment.status = status_of(experiment.verdict->outcome);
  experiment.reason = experiment.verdict->reason;
  experiment.seconds += watch.elapsed().count();
  return record(std::move(finding));
}

std::optional<std::string> Lab::measure_gain() {
  const SourceTree start = kernel_of(run().experiments.front().id);
  if (start == best_kernel_ || run().gain) return std::nullopt;
  const auto compare = [&](Judge& judge, std::uint64_t seed) {
    return judge.compare(best_kernel_, start, seed, {});
  };
  // The run's time may be up, so this sits out no outage.
  const Verdict verdict = ask_judge(compare, kJudgeTries);
  if (verdict.runs.empty())
    return fmt::format("{}: {}", to_string(verdict.outcome), verdict.reason);
  // There is a second run only after a win, so the first is the one without bias.
  writer_.record_gain({run().best().id, utc_now(), verdict.runs.front()});
  return std::nullopt;
}

void Lab::adopt_digest(Digest digest) {
  writer_.adopt_digest(std::move(digest));
  writer_.write_ledger();
}

std::uint64_t Lab::next_seed() {
  const std::string hash =
      sha256(fmt::format("{} {} {}", secret_seed_, experiments_at_opening_, judge_calls_++));
  return std::stoull(hash.substr(0, 16), nullptr, 16);
}

Verdict Lab::ask_once(const JudgeCall& call) {
  return judges_.ask([&](Judge& judge) { return call(judge, next_seed()); });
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

const Experiment& Lab::publish(Finding finding, const std::string& diff) {
  finding.experiment.machine = judges_.machine();
  const Experiment& experiment =
      writer_.record(std::move(finding.experiment), diff, finding.exchanges, finding.slot);
  if (experiment.leads()) write_best();
  writer_.write_ledger();
  observer_.recorded(experiment);
  if (experiment.verdict && experiment.verdict->export_check.starts_with(kExportUnchecked) &&
      !std::exchange(has_said_unchecked_, true)) {
    observer_.notice("An export's build is " + experiment.verdict->export_check);
  }
  return experiment;
}

void Lab::write_best(const SourceTree& previous) {
  if (const auto moved_to = writer_.write_best(best_kernel_, previous)) {
    observer_.notice(fmt::format(
        "best/ had been edited, so it was moved to {} and rebuilt. To have those edits judged, "
        "give that folder to `autokernel try`.",
        moved_to->string()));
  }
}

std::uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace autokernel
