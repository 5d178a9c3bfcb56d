#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "autokernel/harness/findings.hpp"
#include "autokernel/harness/keep_rule.hpp"
#include "autokernel/harness/stages.hpp"
#include "autokernel/harness/worker_client.hpp"
#include "autokernel/harness/workload.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

// The clock adds about 4 us to a sample, so a sample is many calls: until it lasts this long, or
// its copies take this much memory.
constexpr double kSampleUs = 2000;
constexpr double kCopiesBytes = 1 << 30;
constexpr int kMostCopies = 64;

constexpr int kPairs = 12;
constexpr int kPairsWhenPlain = 3;
constexpr double kPlainRatio = 1.5;
constexpr double kSlowSampleUs = 200e3;

// A kernel that runs longer than this is too slow to reach the power limit.
constexpr Seconds kLongestPause{0.05};
constexpr Seconds kHeatingTime{1};
constexpr Seconds kLongestWaitForCard{30 * 60};

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

/// Four decimals are finer than the clock, and keep the records short.
double rounded(double value) {
  return std::round(value * 1e4) / 1e4;
}

/// One of the kernels being timed at one size.
struct Side {
  const LoadedKernel* kernel;
  const char* stage;  ///< Its report, up to the size.
  ak::Plan plan;
  double pilot_us = 0;
  Workload::Calls calls;
  std::vector<double> samples_us;
};

class SizeTimer {
 public:
  SizeTimer(const TargetKernels& target, const TimingJob& job, const Case& size,
            const StageReport& report)
      : target_(target), job_(job), size_(size), report_(report) {
    add_side(job.candidate, "timing ");
    if (job.parent != nullptr) add_side(job.parent, kParentStage);
  }

  bool sides_do_the_same_work() const {
    return sides_.size() == 2 && sides_[0].kernel->fingerprint(sides_[0].plan) ==
                                     sides_[1].kernel->fingerprint(sides_[1].plan);
  }

  /// Returns the card's conditions at the end.
  std::string measure(SizeTiming& timing) {
    const int copies = Workload::possible_copies(
        size_, static_cast<int>(std::clamp<double>(kCopiesBytes / size_.described.description.bytes,
                                                   1, is_cpu() ? 1 : kMostCopies)));
    const Workload workload(
        target_, size_, copies,
        std::max(sides_.front().plan.scratch_bytes, sides_.back().plan.scratch_bytes));
    const int pairs = run_pilots(workload, copies);
    if (copies > 1) check_as_timed(workload, sides_[0]);
    for (int pair = 0; pair < pairs; ++pair) {
      for (std::size_t turn = 0; turn < sides_.size(); ++turn) {
        Side& side = sides_[(pair + turn) % sides_.size()];
        if (job_.sustained) heat(side, pair == 0 ? kHeatingTime : kHeatingTime / 10);
        side.samples_us.push_back(sample(workload, side));
      }
    }
    timing.launches = sides_[0].kernel->shapes(sides_[0].plan);
    timing.calls_per_sample = sides_[0].calls.count;
    timing.candidate_us = rounded(median(sides_[0].samples_us));
    if (sides_.size() == 2) {
      timing.parent_us = rounded(median(sides_[1].samples_us));
      for (int pair = 0; pair < pairs; ++pair) {
        timing.log_speedups.push_back(
            rounded(std::log(sides_[1].samples_us[pair] / sides_[0].samples_us[pair])));
      }
    }
    return target_.device().conditions();
  }

 private:
  bool is_cpu() const { return target_.device().machine().is_cpu; }

  void announce(const char* stage) const { report_(stage + size_.label); }

  void add_side(const LoadedKernel* kernel, const char* stage) {
    announce(stage);
    sides_.push_back({kernel, stage, kernel->plan_for(size_)});
  }

  /// One call of each side, which counts for nothing but fixes the calls per sample and the number
  /// of pairs, which it returns.
  int run_pilots(const Workload& workload, int copies) {
    for (Side& side : sides_) {
      announce(side.stage);
      side.calls = workload.record(*side.kernel, side.plan, 1);
      side.pilot_us = sample(workload, side);
    }
    const auto [fast_us, slow_us] = std::minmax(sides_.front().pilot_us, sides_.back().pilot_us);
    const bool is_plain = slow_us > kPlainRatio * fast_us;
    for (Side& side : sides_) {
      // Close rivals get equal counts, so that the clock's own cost cancels.
      const double wanted = std::ceil(kSampleUs / (is_plain ? side.pilot_us : slow_us));
      const int count = static_cast<int>(std::min<double>(wanted, copies));
      if (count == 1) continue;
      announce(side.stage);
      side.calls = workload.record(*side.kernel, side.plan, count);
      sample(workload, side);
    }
    return is_plain || slow_us > kSlowSampleUs ? kPairsWhenPlain : kPairs;
  }

  /// Hard inputs go through the very calls that are timed, so that nothing but the data tells a
  /// kernel when a shortcut is safe.
  void check_as_timed(const Workload& workload, const Side& side) const {
    for (int round = 0; round < size_.described.description.hard_rounds; ++round) {
      announce(side.stage);
      const Trial trial{.seed = derive_seed(job_.seed, size_.label),
                        .round = round,
                        .pause = std::min(duration_of(side), kLongestPause)};
      workload.run(side.calls, trial);
    }
  }

  static Seconds duration_of(const Side& side) {
    return Seconds(side.pilot_us * side.calls.count * 1e-6);
  }

  void heat(const Side& side, Seconds duration) const {
    for (const Stopwatch watch; watch.elapsed() < duration;) side.calls.sequence->run();
  }

  /// Microseconds per call, on new inputs and with the outputs verified. Idling first for as long
  /// as the calls take keeps the card under its power limit, where times are steady.
  double sample(const Workload& workload, const Side& side) {
    constexpr int kTries = 8;
    Seconds pause = job_.sustained ? Seconds(0) : duration_of(side);
    for (int attempt = 0; attempt < kTries; ++attempt) {
      announce(side.stage);
      const Trial trial{
          .seed = derive_seed(job_.seed, fmt::format("{} {}", size_.label, ++samples_)),
          .pause = std::min(pause, kLongestPause)};
      if (const auto call_us = workload.run(side.calls, trial).call_us) return *call_us;
      pause = pause * 2 + Seconds(1e-3);
    }
    throw Error(
        "this machine is too busy to queue work before the clock starts. Stop what loads it.");
  }

  const TargetKernels& target_;
  const TimingJob& job_;
  const Case& size_;
  const StageReport& report_;
  std::vector<Side> sides_;
  int samples_ = 0;
};

/// Returns whether there was anything to wait for.
bool wait_for_card(Device& device, const StageReport& report) {
  const Stopwatch watch;
  bool waited = false;
  for (; device.is_busy_elsewhere(); waited = true) {
    if (watch.elapsed() > kLongestWaitForCard) {
      throw Error(
          "another process has kept the GPU busy for half an hour. Stop it, or choose "
          "another card with --device.");
    }
    report("waiting for another process to leave the GPU");
  }
  return waited;
}

TimedRun time_sizes(const TargetKernels& target, const TimingJob& job, const StageReport& report) {
  const SizeSet& sizes = target.target().sizes(target.device().machine().is_cpu);
  const CardLimits before = target.measure_limits();
  TimedRun run;
  for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
    for (const NamedSize& named : *list) {
      const Case size = target.public_case(named);
      SizeTiming& timing =
          run.sizes.emplace_back(SizeTiming{.name = named.name,
                                            .scored = list == &sizes.scored,
                                            .operations = size.described.description.operations,
                                            .bytes = size.described.description.bytes});
      SizeTimer timer(target, job, size, report);
      if (timer.sides_do_the_same_work() && !job.times_same_work) continue;
      const std::string conditions = timer.measure(timing);
      if (run.conditions.find("throttled") == std::string::npos) run.conditions = conditions;
    }
  }
  // A card may be slow at first, from idling, or at the end, from heat.
  report("measuring the card's limits");
  const CardLimits after = target.measure_limits();
  run.limits = {std::max(before.bytes_per_second, after.bytes_per_second),
                std::max(before.operations_per_second, after.operations_per_second)};
  return run;
}

}  // namespace

TimedRun time_kernels(const TargetKernels& target, const TimingJob& job,
                      const StageReport& report) {
  Device& device = target.device();
  wait_for_card(device, report);
  TimedRun run = time_sizes(target, job, report);
  // If another process turned up meanwhile, the whole run is dropped, whatever it showed.
  while (wait_for_card(device, report)) run = time_sizes(target, job, report);
  compare_with_limits(run, device.machine());
  if (job.parent != nullptr) run.speedup = overall_speedup(run.sizes);
  return run;
}

}  // namespace autokernel
