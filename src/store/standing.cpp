#include "autokernel/store/standing.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

/// A change is not timed at a size that it does not affect, so there an ancestor's time holds.
std::vector<SizeTiming> inherited_timings(const Run& run, const Experiment& experiment) {
  if (!experiment.verdict || experiment.verdict->runs.empty()) return {};
  std::vector<SizeTiming> sizes = experiment.verdict->runs.back().sizes;
  for (SizeTiming& size : sizes) {
    for (const Experiment* at = &experiment; !size.candidate_us && at->parent;) {
      if (at->status == Status::baseline) break;
      at = &run.at(*at->parent);
      if (const SizeTiming* timing = at->timing(size.name)) size = *timing;
    }
  }
  return sizes;
}

bool has_peers_for(const Run& run, const Experiment& experiment) {
  return run.peers && run.peers->card == experiment.machine.name && !experiment.is_retracted;
}

}  // namespace

std::optional<Standing> standing_of(const Run& run, const Experiment& experiment) {
  if (!has_peers_for(run, experiment)) return std::nullopt;
  return compare_with_peers(inherited_timings(run, experiment), run.peers->times);
}

std::optional<Standing> best_standing(const Run& run) {
  if (!has_peers_for(run, run.best())) return std::nullopt;
  std::vector<SizeTiming> sizes = inherited_timings(run, run.best());
  for (const SizeTiming& fresh : run.gain ? run.gain->run.sizes : std::vector<SizeTiming>()) {
    const auto size = std::ranges::find(sizes, fresh.name, &SizeTiming::name);
    if (size != sizes.end() && fresh.candidate_us) *size = fresh;
  }
  return compare_with_peers(sizes, run.peers->times);
}

std::string describe_peers(const Standing& standing) {
  std::set<std::string> peers;
  for (const SizeStanding& size : standing.sizes) {
    if (size.scored) peers.insert(size.peer);
  }
  return fmt::format("{}{}", peers.size() > 1 ? "the best of " : "", fmt::join(peers, " and "));
}

std::string describe_advice(const Standing& standing) {
  const auto scored = std::ranges::count(standing.sizes, true, &SizeStanding::scored);
  const auto wins = std::ranges::count_if(
      standing.sizes, [](const SizeStanding& size) { return size.scored && size.wins(); });
  if (wins == 0) return "keep using PyTorch";
  return wins == scored ? "use ours" : fmt::format("use ours at {} of {} sizes", wins, scored);
}

std::optional<AccuracyBudget> budget_of(const Run& run) try {
  return run.target().budget;
} catch (const Error&) {
  return std::nullopt;  // A run's figures can be shown without its target.
}

std::optional<double> best_error(const Run& run) {
  const Experiment& best = run.best();
  return best.leads() && best.verdict ? best.verdict->worst_error : std::nullopt;
}

}  // namespace autokernel
