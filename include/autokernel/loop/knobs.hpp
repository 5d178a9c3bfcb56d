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

/// Throws Error, saying how to declare one, if the kernel has no knob.
void require_knobs(const SourceTree& kernel);

/// `knob` must have been found in this very kernel.
SourceTree with_knob_value(SourceTree kernel, const Knob& knob, const std::string& value);

/// Whether `kernel` is `original`, but for knobs that have another of their declared values.
bool differs_only_in_knobs(const SourceTree& kernel, SourceTree original);

struct KnobChange {
  std::string description;
  SourceTree kernel;
};

/// The next step of a coordinate search: `best` with one knob changed, whose hash_tree is not in
/// `judged`. The round goes on from the knob in which `best` differs from `previous_best`. Unset
/// when every neighbour of `best` has been judged.
std::optional<KnobChange> next_knob_change(const SourceTree& best, const SourceTree& previous_best,
                                           const std::set<std::string>& judged);

}  // namespace autokernel
