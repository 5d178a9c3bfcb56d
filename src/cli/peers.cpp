#include "peers.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "autokernel/store/standing.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr double kMostShareForPeers = 0.25;

/// What failed is tried again only with more time, since a run may be resumed at every reply.
bool has_peer_times(const Run& run, const Machine& machine, Seconds limit) {
  const std::optional<Peers>& peers = run.peers;
  return peers && peers->card == machine.name && !peers->times.timings.empty() &&
         (peers->times.failures.empty() || peers->allowed_seconds >= limit.count());
}

std::vector<std::string> peer_names(const PeerTimes& times) {
  std::vector<std::string> names;
  for (const PeerTiming& timing : times.timings) {
    if (std::ranges::count(names, timing.peer) == 0) names.push_back(timing.peer);
  }
  return names;
}

std::string peer_cell(const PeerTimes& times, const std::string& size, const std::string& peer) {
  for (const PeerTiming& timing : times.timings) {
    if (timing.size == size && timing.peer == peer) return fmt::format("{:.2f}", timing.us);
  }
  return "";
}

/// For a run that has no kernel yet.
std::string describe_times_to_beat(const Run& run) {
  std::string text;
  for (const PeerTiming& timing : run.peers->times.timings) {
    if (run.best().leads() || std::ranges::count(run.info.sizes, timing.size) == 0) continue;
    text += fmt::format("{:<9} {} takes {:.2f} us at {}\n", text.empty() ? "To beat" : "",
                        timing.peer, timing.us, timing.size);
  }
  return text;
}

}  // namespace

bool wants_peers(const Arguments& arguments, const Target& target, const Machine& machine) {
  if (arguments.no_peers) return false;
  if (target.is_python()) return true;
  return target.is_builtin && (!machine.is_cpu || !arguments.python.empty());
}

void time_peers(const Arguments& arguments, Lab& lab, Limits& limits, Console& console) {
  const Run& run = lab.run();
  const Machine& machine = run.since_baseline().front().machine;
  const Seconds limit = std::min(kPeersTime, limits.time() * kMostShareForPeers);
  if (!has_peer_times(run, machine, limit) && wants_peers(arguments, lab.target(), machine)) {
    const Stopwatch watch;
    try {
      lab.time_peers(limit);
    } catch (const Error& error) {
      console.print(fmt::format("Not timed PyTorch: {}", error.what()));
    }
    limits.waited += watch.elapsed();
  }
  // Without a search, the closing summary follows at once.
  const std::string summary = limits.experiments > 0 ? describe_peer_summary(run) : "";
  if (!summary.empty()) console.print(summary);
}

void show_standing(const Run& run, const Experiment& experiment, Console& console) {
  const std::optional<Standing> standing = standing_of(run, experiment);
  if (!standing || !experiment.leads()) return;
  console.show_ratio(standing->ratio);
  console.print("      " + describe_standing(*standing));
}

std::string describe_peer_failures(const PeerTimes& times) {
  std::string text;
  for (const std::string& failure : times.failures) {
    text += fmt::format("Not timed {}\n", single_line(failure));
  }
  return text;
}

std::string describe_standing(const Standing& standing) {
  return fmt::format("{:.3g}x the speed of {}: {}", standing.ratio, describe_peers(standing),
                     describe_advice(standing));
}

std::string describe_standing_table(const Standing& standing, const PeerTimes& times) {
  const std::vector<std::string> peers = peer_names(times);
  std::string table = fmt::format("  {:<28} {:>9}  {:<7} {:>10}", "size", "ratio", "use", "our us");
  for (const std::string& peer : peers) table += fmt::format(" {:>19}", peer + " us");
  for (const SizeStanding& size : standing.sizes) {
    table += fmt::format("\n  {:<28} {:>8.3g}x  {:<7} {:>10.2f}",
                         size.name + (size.scored ? "" : " (unscored)"), size.ratio(),
                         size.wins() ? "ours" : "PyTorch", size.us);
    for (const std::string& peer : peers)
      table += fmt::format(" {:>19}", peer_cell(times, size.name, peer));
  }
  return table + '\n';
}

std::string describe_budget_line(const std::optional<AccuracyBudget>& budget,
                                 std::optional<double> used) {
  return budget ? fmt::format("Tolerance {}\n", describe_budget(*budget, used)) : "";
}

std::string describe_peer_summary(const Run& run) {
  if (!run.peers) return "";
  const PeerTimes& times = run.peers->times;
  const std::optional<Standing> standing = best_standing(run);
  if (!standing) return describe_times_to_beat(run) + describe_peer_failures(times);
  return fmt::format("PyTorch   {}\n{}{}", describe_standing(*standing),
                     describe_standing_table(*standing, times), describe_peer_failures(times));
}

}  // namespace autokernel
