#pragma once

#include <string>

#include "autokernel/lab/lab.hpp"
#include "autokernel/search/limits.hpp"
#include "commands.hpp"
#include "console.hpp"

// What the user already has, on the terminal.
namespace autokernel {

/// The longest that timing the peers may take.
inline constexpr Seconds kPeersTime{600};

/// A rehearsal of a built-in target is about the loop, so it waits for PyTorch only if asked to.
bool wants_peers(const Arguments& arguments, const Target& target, const Machine& machine);

/// Times them unless the run has their times, and adds that to `limits.waited`. Only an interrupt
/// is thrown: a night goes on without them.
void time_peers(const Arguments& arguments, Lab& lab, Limits& limits, Console& console);

/// Says where a new best kernel stands, if the run has peers.
void show_standing(const Run& run, const Experiment& experiment, Console& console);

/// Such as "1.52x the speed of torch.compile: use ours".
std::string describe_standing(const Standing& standing);

/// A row for each size, with every peer's time and whose code to use.
std::string describe_standing_table(const Standing& standing, const PeerTimes& times);

/// A line for each peer that was not timed.
std::string describe_peer_failures(const PeerTimes& times);

/// Empty unless the target has a --tolerance budget. `used` is a verdict's worst error.
std::string describe_budget_line(const std::optional<AccuracyBudget>& budget,
                                 std::optional<double> used);

/// The lines that lead a run's summary. Empty if it has no peers.
std::string describe_peer_summary(const Run& run);

}  // namespace autokernel
