#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "autokernel/support/source_tree.hpp"

namespace autokernel {

/// A line such as `constexpr int kTileKeys = 64;  // knob: 32 64 128`.
struct Knob {
  std::string file;
  std::string name;
  std::string value;
  std::size_t value_offset = 0;      ///< In bytes from the start of the file.
  std::vector<std::string> choices;  ///< Integer literals, true and false.
};

/// In the order of files and lines.
std::vector<Knob> find_knobs(const SourceTree& kernel);

/// Whether `kernel` is `original`, but for knobs that have another of their declared values.
bool differs_only_in_knobs(const SourceTree& kernel, SourceTree original);

/// Such as "kTileKeys from 64 to 128", for kernels that differ only in knobs.
std::string describe_knob_changes(const SourceTree& before, const SourceTree& after);

/// A coordinate search. It goes on from the knob in which the leader differs from the one before.
struct KnobClimb {
  SourceTree leader;
  SourceTree previous_leader;
  std::set<std::string> tried;  ///< Values of hash_tree.
  /// Without this, it tries every choice of every knob, round after round. With it, it passes once
  /// over the knobs of these indices, and tries only the choices next to the leader's.
  std::optional<std::set<std::size_t>> quick_pass;
};

/// The leader with one knob changed: a few that were not tried, in the order in which they will
/// come if none wins. Empty at the top.
std::vector<SourceTree> next_knob_changes(KnobClimb climb);

}  // namespace autokernel
