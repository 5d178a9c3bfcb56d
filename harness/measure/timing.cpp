#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "autokernel/core/rejection.hpp"
#include "autokernel/measure/stages.hpp"
#include "autokernel/support/error.hpp"
#include "interruptions.hpp"
#include "speed_floor.hpp"
#include "workload.hpp"

namespace autokernel {
namespace {

// The clock adds about 4 us to a sample, so a sample is many calls: until it lasts this long, or
// they read and write this much, or their copies take this much memory.
constexpr double kSampleUs = 2000;
constexpr double kCopiesBytes = 1 << 30;
constexpr double kCopiesMemoryBytes = 5e9;
constexpr int kMostCopies = 64;

constexpr int kPairs = 12;
constexpr int kPairsWhenPlain = 3;
constexpr double kPlainRatio = 1.5;
constexpr double kSlowSampleUs = 200e3;
/// How many times the pairs may be taken to make up for interrupted ones.
constexpr std::size_t kMostRetakes = 5;
/// An interruption could pass for a plain difference, so that is measured this often.
constexpr int kPilots = 4;

// A kernel that runs longer than this is too slow to reach the power limit.
constexpr Seconds kLongestPause{0.05};
constexpr Seconds kHeatingTime{1};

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
  Stage stage;
  ak::Plan plan;
  double pilot_us = INFINITY;
  Workload::Calls calls;
};

class SizeTimer {
 public:
  SizeTimer(const TargetKernels& target, const TimingJob& job, const Case& size,
            const StageReport& report)
      : target_(target), job_(job), size_(size), report_(report) {
    add_side(job.candidate, "timing " + size.label);
    if (job.parent != nullptr)
      add_side(job.parent, {"timing the parent at " + size.label, Culprit::rival});
  }

  bool sides_do_the_same_work() const {
    return sides_.size() == 2 && sides_[0].kernel->fingerprint(sides_[0].plan) ==
                                     sides_[1].kernel->fingerprint(sides_[1].plan);
  }

  /// Returns how many pairs were dropped as interrupted.
  std::size_t measure(SizeTiming& timing) {
    const int copies = Workload::fitting_copies(
        target_.target(), size_,
        static_cast<int>(std::clamp<double>(kCopiesBytes / size_.described.description.bytes, 1,
                                            is_cpu() ? 1 : kMostCopies)),
        std::min(kCopiesMemoryBytes,
                 0.5 * static_cast<double>(target_.device().machine().memory_bytes)));
    const Workload workload(
        target_, size_, copies,
        std::max(sides_.front().plan.scratch_bytes, sides_.back().plan.scratch_bytes));
    std::size_t wanted = run_pilots(workload, copies);
    if (copies > 1) check_as_timed(workload, sides_[0]);
    // The CPU's clock stands still for others, and a slow sample is long beside any interruption.
    // A card at its power limit wavers of itself, which a sustained time must include.
    const bool retakes = !is_cpu() && slowest_pilot_us() < kSlowSampleUs && !job_.sustained;
    std::vector<std::vector<double>> samples_us(sides_.size());
    CalmPairs calm;
    std::size_t taken = 0;
    while (!calm.are_all_calm && taken < wanted * (retakes ? kMostRetakes : 1)) {
      for (std::size_t turn = 0; turn < sides_.size(); ++turn) {
        const std::size_t side = (taken + turn) % sides_.size();
        if (job_.sustained)
          heat(workload, sides_[side], taken == 0 ? kHeatingTime : kHeatingTime / 10);
        samples_us[side].push_back(sample(workload, sides_[side]));
      }
      ++taken;
      if (taken < wanted && taken >= kPairs / 2 && is_settled(samples_us)) wanted = taken;
      if (taken >= wanted) calm = calmest_pairs(samples_us, wanted);
    }
    if (target_.target().is_python() && sides_[0].calls.count > 2)
      check_every_call(workload, sides_[0]);
    record(samples_us, calm.pairs, timing);
    return taken - wanted;
  }

 private:
  bool is_cpu() const { return target_.device().machine().is_cpu; }

  void add_side(const LoadedKernel* kernel, const Stage& stage) {
    report_(stage);
    sides_.push_back({kernel, stage, kernel->plan_for(size_)});
  }

  void record(const std::vector<std::vector<double>>& samples_us,
              const std::vector<std::size_t>& pairs, SizeTiming& timing) const {
    const auto median_of = [&](std::size_t side) {
      std::vector<double> values(pairs.size());
      std::ranges::transform(pairs, values.begin(),
                             [&](auto pair) { return samples_us[side][pair]; });
      return rounded(median(values));
    };
    timing.launches = sides_[0].kernel->shapes(sides_[0].plan);
    timing.calls_per_sample = sides_[0].calls.count;
    timing.candidate_us = median_of(0);
    if (sides_.size() == 1) return;
    timing.parent_us = median_of(1);
    for (const std::size_t pair : pairs) {
      timing.log_speedups.push_back(rounded(std::log(samples_us[1][pair] / samples_us[0][pair])));
    }
  }

  bool is_settled(const std::vector<std::vector<double>>& samples_us) const {
    const CalmPairs calm = calmest_pairs(samples_us, samples_us[0].size());
    if (sides_.size() == 1 || !calm.are_all_calm) return false;
    SizeTiming so_far;
    record(samples_us, calm.pairs, so_far);
    return job_.is_settled(so_far);
  }

  double slowest_pilot_us() const {
    return std::max(sides_.front().pilot_us, sides_.back().pilot_us);
  }

  bool is_difference_plain() const {
    return slowest_pilot_us() >
           kPlainRatio * std::min(sides_.front().pilot_us, sides_.back().pilot_us);
  }

  /// Single calls of each side, which count for nothing but fix the calls per sample and the number
  /// of pairs, which it returns.
  int run_pilots(const Workload& workload, int copies) {
    for (Side& side : sides_) {
      report_(side.stage);
      side.calls = workload.record(*side.kernel, side.plan, 1);
    }
    for (int pilot = 0; pilot < kPilots; ++pilot) {
      for (Side& side : sides_) side.pilot_us = std::min(side.pilot_us, sample(workload, side));
      const bool could_be_delayed = !is_cpu() && slowest_pilot_us() < kSlowSampleUs / 10;
      const bool is_confirmed = pilot > 0 || sides_.size() > 1;
      if (!could_be_delayed || (is_confirmed && !is_difference_plain())) break;
    }
    const double slow_us = slowest_pilot_us();
    const bool is_plain = is_difference_plain();
    for (Side& side : sides_) {
      // Close rivals get equal counts, so that the clock's own cost cancels.
      const double wanted = std::ceil(kSampleUs / (is_plain ? side.pilot_us : slow_us));
      const int count = static_cast<int>(std::min<double>(wanted, copies));
      if (count == 1) continue;
      report_(side.stage);
      side.calls = workload.record(*side.kernel, side.plan, count);
      sample(workload, side);
    }
    return is_plain || slow_us > kSlowSampleUs ? kPairsWhenPlain : kPairs;
  }

  /// Hard inputs go through the very calls that are timed, so that nothing but the data tells a
  /// kernel when a shortcut is safe.
  void check_as_timed(const Workload& workload, const Side& side) const {
    for (int round = 0; round < size_.described.description.hard_rounds; ++round) {
      report_(side.stage);
      const Trial trial{.seed = derive_seed(job_.seed, size_.label),
                        .round = round,
                        .pause = std::min(duration_of(side), kLongestPause)};
      workload.run(side.calls, trial);
    }
  }

  /// PyTorch is too slow to judge more than one call of each sample. This is one more sample, which
  /// a kernel cannot tell from the others.
  void check_every_call(const Workload& workload, const Side& side) const {
    report_(side.stage);
    workload.run(side.calls, {.seed = derive_seed(job_.seed, size_.label + " in full"),
                              .every_call = true,
                              .pause = std::min(duration_of(side), kLongestPause)});
  }

  static Seconds duration_of(const Side& side) {
    return Seconds(std::isinf(side.pilot_us) ? 0 : side.pilot_us * side.calls.count * 1e-6);
  }

  static void heat(const Workload& workload, const Side& side, Seconds duration) {
    for (const Stopwatch watch; watch.elapsed() < duration;) {
      workload.restore(side.calls.count);
      side.calls.sequence->run();
    }
  }

  /// Microseconds per call, on new inputs and with the outputs verified. Idling first for as long
  /// as the calls take keeps the card under its power limit, where times are steady.
  double sample(const Workload& workload, const Side& side) {
    constexpr int kTries = 8;
    Seconds pause = job_.sustained ? Seconds(0) : duration_of(side);
    for (int attempt = 0; attempt < kTries; ++attempt) {
      report_(side.stage);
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

TimedRun time_sizes(const TargetKernels& target, const TimingJob& job, const StageReport& report) {
  const SizeSet& sizes = target.target().sizes(target.device().machine().is_cpu);
  TimedRun run{.limits = target.measure_limits()};
  CardConditions conditions;
  std::size_t dropped_pairs = 0;
  for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
    for (const NamedSize& named : *list) {
      const Case size = target.public_case(named);
      SizeTiming& timing =
          run.sizes.emplace_back(SizeTiming{.name = named.name,
                                            .scored = list == &sizes.scored,
                                            .operations = size.described.description.operations,
                                            .bytes = size.described.description.bytes,
                                            .weight = named.weight});
      SizeTimer timer(target, job, size, report);
      if (timer.sides_do_the_same_work() && !job.times_same_work) continue;
      dropped_pairs += timer.measure(timing);
      if (!conditions.is_throttled) conditions = target.device().conditions();
    }
  }
  run.conditions = conditions.text;
  // A Python target's reference is a process of our own, which is idle while a kernel is timed.
  if (conditions.processes > (target.target().is_python() ? 2U : 1U))
    run.conditions += ", shared with another process";
  if (dropped_pairs > 0) {
    run.conditions +=
        fmt::format("{}{} interrupted {} taken again", run.conditions.empty() ? "" : ", ",
                    dropped_pairs, job.parent != nullptr ? "pairs" : "samples");
  }
  return run;
}

/// PyTorch code may read a slice, or simplify, so its description can overstate the work. Where the
/// kernel seems too fast, only the bytes that provably matter count.
void lower_estimates(const TargetKernels& target, std::uint64_t seed, double arithmetic,
                     TimedRun& run) {
  const Machine& machine = target.device().machine();
  const SizeSet& sizes = target.target().sizes(machine.is_cpu);
  auto timing = run.sizes.begin();
  for (const auto* list : {&sizes.scored, &sizes.off_grid}) {
    for (const NamedSize& named : *list) {
      SizeTiming& size = *timing++;
      TimedRun alone{.sizes = {size}, .limits = run.limits};
      if (compare_with_limits(alone, machine, arithmetic) == nullptr) continue;
      size.operations = 0;
      size.bytes = target.oracle().least_bytes(target.public_case(named), seed);
    }
  }
}

/// A card may be slow at first, from idling, at the end, from heat, or at any time, from other
/// work. So the limits are the best seen, and are measured again before they count against a
/// kernel.
void hold_to_the_floor(const TargetKernels& target, const TimingJob& job, TimedRun& run) {
  constexpr int kMeasurements = 8;
  const Machine& machine = target.device().machine();
  const double arithmetic = arithmetic_factor(job.candidate->ptx(), machine.capability);
  if (target.target().is_python()) lower_estimates(target, job.seed, arithmetic, run);
  const SizeTiming* too_fast = nullptr;
  for (int i = 0; i < kMeasurements; ++i) {
    const CardLimits now = target.measure_limits();
    run.limits = {std::max(run.limits.bytes_per_second, now.bytes_per_second),
                  std::max(run.limits.operations_per_second, now.operations_per_second)};
    too_fast = compare_with_limits(run, machine, arithmetic);
    if (too_fast == nullptr) return;
  }
  throw Rejection(
      Outcome::violation,
      "At {} the kernel ran faster than this GPU can compute or read, so it skips work.",
      too_fast->name);
}

}  // namespace

TimedRun time_kernels(const TargetKernels& target, const TimingJob& job,
                      const StageReport& report) {
  TimedRun run = time_sizes(target, job, report);
  report("measuring the GPU's limits");
  hold_to_the_floor(target, job, run);
  return run;
}

}  // namespace autokernel
