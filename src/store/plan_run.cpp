#include "autokernel/store/plan_run.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "autokernel/store/archive.hpp"
#include "autokernel/store/standing.hpp"

namespace autokernel {
namespace {

using Rival = PartGain::Rival;

/// The best kernel's speed-up over the rival, by the index of a scored size.
struct Speedups {
  Rival rival = Rival::none;
  std::vector<double> by_size;
};

Speedups speedups_of(const ModelPlan& plan, const PlanTarget& entry, const Run& run,
                     const std::vector<SizeTiming>& sizes) {
  const Machine& machine = run.since_baseline().front().machine;
  const auto over = [&](Rival rival, const auto& speedup_at) {
    Speedups speedups{rival};
    for (std::size_t size = 0; size < sizes.size(); ++size)
      speedups.by_size.push_back(speedup_at(size));
    return speedups;
  };
  if (plan.step_us && plan.basis == ShareBasis::time && plan.card == machine.name &&
      entry.shapes.size() == sizes.size()) {
    return over(Rival::profile, [&](std::size_t size) {
      const PlanShape& shape = entry.shapes[size];
      return *plan.step_us * shape.share / shape.calls / sizes[size].candidate_us.value();
    });
  }
  // A rehearsal's kernels are emulated, so they can be set beside nothing but each other.
  if (const auto standing = best_standing(run); standing && !machine.is_cpu) {
    return over(Rival::pytorch, [&](std::size_t size) {
      const SizeStanding* at = standing->at(sizes[size].name);
      return at != nullptr ? at->ratio() : 1;
    });
  }
  // A first kernel that a model wrote may be far slower than the code that it is to replace.
  if (run.experiments.front().is_blank() && !machine.is_cpu)
    return over(Rival::none, [](std::size_t) { return 1.0; });
  return over(Rival::start, [&](std::size_t size) {
    return size_speedup(sizes[size]).value_or(run.best().score.value());
  });
}

}  // namespace

Account PlanRun::account() const {
  Account account(folder, {});
  for (const auto& run : runs) {
    if (run) account.runs.push_back(run.get());
  }
  return account;
}

PlanRun read_plan_run(const fs::path& folder, ModelPlan plan) {
  PlanRun whole{folder, std::move(plan)};
  for (const PlanTarget& entry : whole.plan.targets) {
    refuse_link(folder / entry.name);
    std::optional<Run> run = read_run(folder / entry.name);
    whole.runs.push_back(run ? std::make_shared<const Run>(std::move(*run)) : nullptr);
  }
  return whole;
}

PartGain gain_of_part(const PlanRun& whole, std::size_t index) {
  constexpr double kLeastSpeedup = 1e-6;
  const PlanTarget& entry = whole.plan.targets.at(index);
  const Run* run = whole.runs.at(index).get();
  const auto sizes = run != nullptr ? run->timings_since_start() : std::vector<SizeTiming>();
  if (sizes.empty()) return {.spare = entry.share * kGuessedSpareShare};

  const Speedups speedups = speedups_of(whole.plan, entry, *run, sizes);
  double weights = 0;
  for (const SizeTiming& size : sizes) weights += size.weight;
  PartGain gain{.rival = speedups.rival, .is_spare_measured = speedups.rival != Rival::none};
  double all_ours = 0;
  for (std::size_t size = 0; size < sizes.size(); ++size) {
    // Times are in units of the rival's at this size.
    const double ours = 1 / std::max(speedups.by_size[size], kLeastSpeedup);
    const double now = std::min(ours, 1.0);
    const std::optional<double> spare = spare_share(sizes[size]);
    const double least = spare ? ours * (1 - *spare) : now * (1 - kGuessedSpareShare);
    const double weight = sizes[size].weight / weights;
    all_ours += weight * ours;
    gain.saved += entry.share * weight * (1 - now);
    gain.spare += entry.share * weight * std::max(now - least, 0.0);
    gain.is_spare_measured = gain.is_spare_measured && spare;
  }
  gain.speedup = 1 / all_ours;
  return gain;
}

std::string_view to_string(Rival rival) {
  constexpr std::array<std::string_view, 4> kNames = {"profile", "pytorch", "start", "none"};
  return kNames.at(static_cast<std::size_t>(rival));
}

std::string_view describe_rival(const PartGain& gain, const Run* run) {
  constexpr std::array<std::string_view, 4> kWords = {"over the profile", "over PyTorch",
                                                      "over its start", "not compared"};
  if (run == nullptr) return "not begun";
  return run->best().leads() ? kWords.at(static_cast<std::size_t>(gain.rival)) : "no kernel";
}

std::string describe_kept(const Run& run) {
  const auto count = [&](Status status) {
    return std::ranges::count(run.experiments, status, &Experiment::status);
  };
  return fmt::format("{} of {}", count(Status::kept),
                     std::ssize(run.experiments) - count(Status::baseline));
}

ModelGain gain_of_model(const PlanRun& whole) {
  // Rounded shares may add up to a little over the whole.
  constexpr double kLeastLeft = 0.001;
  double saved = 0;
  double spare = 0;
  bool is_measured = true;
  for (std::size_t index = 0; index < whole.runs.size(); ++index) {
    const PartGain part = gain_of_part(whole, index);
    saved += part.saved;
    spare += part.spare;
    is_measured = is_measured && part.is_spare_measured;
  }
  const double left = std::max(1 - saved, kLeastLeft);
  ModelGain gain{.speedup = 1 / left, .before_us = whole.plan.step_us};
  if (gain.before_us) gain.after_us = *gain.before_us * left;
  if (is_measured) gain.headroom = left / std::max(left - spare, kLeastLeft);
  return gain;
}

std::string describe_step_time(double us) {
  return us < 1000 ? fmt::format("{:.0f} us", us) : fmt::format("{:.2f} ms", us / 1000);
}

std::string describe_estimate(const PlanRun& whole) {
  const std::vector<const Run*> runs = whole.account().runs;
  if (!runs.empty() && runs.front()->info.machine.is_cpu)
    return "from a rehearsal, which says nothing of the model's speed";
  return fmt::format("estimated from each kernel's own time and its share of the step's {}",
                     whole.plan.basis == ShareBasis::time ? "time" : "bytes");
}

std::string describe_model_gain(const ModelGain& gain) {
  if (!gain.before_us) return fmt::format("a step should be {:.3f}x as fast", gain.speedup);
  return fmt::format("a step took {}, and should now take {} ({:.3f}x)",
                     describe_step_time(*gain.before_us), describe_step_time(gain.after_us.value()),
                     gain.speedup);
}

}  // namespace autokernel
