#include "autokernel/loop/tuning.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "autokernel/loop/knobs.hpp"
#include "autokernel/loop/strategy.hpp"

namespace autokernel {
namespace {

// Not kSweepProvider, since the diff may hold a model's code.
constexpr const char* kTuneProvider = "tune";

bool declares(const std::vector<Knob>& knobs, const Knob& knob) {
  return std::ranges::any_of(knobs, [&](const Knob& other) {
    return other.name == knob.name && other.choices == knob.choices;
  });
}

/// Indices into find_knobs(kernel). A rewrite makes every knob of the files that it changes new.
std::vector<std::size_t> new_knobs(const Lab& lab, const Experiment& experiment,
                                   const SourceTree& kernel) {
  const std::vector<Knob> knobs = find_knobs(kernel);
  if (knobs.empty()) return {};
  SourceTree parent = lab.kernel_of(experiment.parent.value());
  const std::vector<Knob> in_parent = find_knobs(parent);
  const std::vector<Knob> in_base =
      experiment.base ? find_knobs(lab.kernel_of(*experiment.base)) : in_parent;
  std::vector<std::size_t> indices;
  for (std::size_t index = 0; index < knobs.size(); ++index) {
    const Knob& knob = knobs[index];
    const bool is_rewritten = is_rewrite(experiment) && parent[knob.file] != kernel.at(knob.file);
    if (is_rewritten || !(declares(in_parent, knob) || declares(in_base, knob)))
      indices.push_back(index);
  }
  return indices;
}

/// The choices after the knob's value, then those before it, each side nearest first.
std::vector<std::vector<std::string>> directions(const Knob& knob) {
  const auto own = std::ranges::find(knob.choices, knob.value);
  if (own == knob.choices.end()) return {knob.choices};
  return {{own + 1, knob.choices.end()}, {std::make_reverse_iterator(own), knob.choices.rend()}};
}

/// Walks each way until a value loses, and the second way only if the first brought nothing.
void climb(Lab& lab, SourceTree& leader, std::size_t index, int& trials_left) {
  const Knob knob = find_knobs(leader).at(index);
  const SourceTree start = leader;
  for (const std::vector<std::string>& values : directions(knob)) {
    for (const std::string& value : values) {
      if (trials_left == 0) return;
      --trials_left;
      SourceTree candidate = with_knob_value(start, knob, value);
      if (!lab.beats(candidate, leader)) break;
      leader = std::move(candidate);
    }
    if (leader != start) return;
  }
}

std::string describe_changes(const SourceTree& before, const SourceTree& after) {
  const std::vector<Knob> old_knobs = find_knobs(before);
  const std::vector<Knob> knobs = find_knobs(after);
  std::vector<std::string> changes;
  for (std::size_t index = 0; index < knobs.size(); ++index) {
    const Knob& knob = knobs[index];
    if (knob.value == old_knobs.at(index).value) continue;
    changes.push_back(
        fmt::format("{} from {} to {}", knob.name, old_knobs[index].value, knob.value));
  }
  return fmt::format("{}", fmt::join(changes, ", "));
}

}  // namespace

bool tune_new_knobs(Lab& lab, int id, int trials) {
  const Experiment& experiment = lab.run().at(id);
  if (trials == 0 || !is_promising(experiment)) return false;
  const SourceTree kernel = lab.kernel_of(id);
  const std::vector<std::size_t> indices = new_knobs(lab, experiment, kernel);
  if (indices.empty()) return false;

  lab.observer().notice(fmt::format("Tuning the new knobs of experiment {}.", id));
  const Stopwatch watch;
  SourceTree leader = kernel;
  for (const std::size_t index : indices) climb(lab, leader, index, trials);
  if (leader == kernel) return false;

  // The trials picked a winner, so none of them may count towards keeping it.
  lab.judge_and_record(
      {{.base = experiment.leads() ? std::nullopt : std::optional(id),
        .branch = is_rewrite(experiment) && !experiment.leads() ? id : experiment.branch,
        .hypothesis = fmt::format("Experiment {} with {}.", id, describe_changes(kernel, leader)),
        .provider = kTuneProvider,
        .model = kTuneProvider,
        .seconds = watch.elapsed().count()},
       leader});
  return true;
}

}  // namespace autokernel
