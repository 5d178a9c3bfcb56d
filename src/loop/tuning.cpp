#include "tuning.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "autokernel/loop/knobs.hpp"
#include "autokernel/loop/strategy.hpp"
#include "autokernel/loop/threads.hpp"

namespace autokernel {
namespace {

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

/// The kernel with a knob at the nearest choice on each side.
void add_first_steps(std::vector<SourceTree>& kernels, const SourceTree& kernel, const Knob& knob) {
  for (const std::vector<std::string>& values : directions(knob)) {
    if (!values.empty()) kernels.push_back(with_knob_value(kernel, knob, values.front()));
  }
}

/// The trials, one knob after another.
class Climb {
 public:
  Climb(Lab& lab, SourceTree kernel, int trials)
      : lab_(lab), leader_(std::move(kernel)), trials_left_(trials) {}

  SourceTree run(std::span<const std::size_t> indices) {
    try {
      for (; !indices.empty(); indices = indices.subspan(1))
        walk(indices.front(), indices.subspan(1));
    } catch (const Unreachable&) {
      throw;
    } catch (const Error& error) {
      // The leader is a mere candidate and may be the cause. A broken machine will show again.
      lab_.observer().notice(fmt::format("Tuning ends early: {}", error.what()));
    }
    return leader_;
  }

 private:
  /// Walks each way until a value loses, and the second way only if the first brought nothing.
  void walk(std::size_t index, std::span<const std::size_t> later_indices) {
    const Knob knob = find_knobs(leader_).at(index);
    const SourceTree start = leader_;
    const std::vector<std::vector<std::string>> ways = directions(knob);
    for (const std::vector<std::string>& values : ways) {
      for (const std::string& value : values) {
        if (trials_left_ == 0) return;
        // Most trials lose, so what would follow a loss is compiled meanwhile.
        std::vector<SourceTree> upcoming = {with_knob_value(start, knob, value)};
        if (leader_ == start && &values != &ways.back() && !ways.back().empty()) {
          upcoming.push_back(with_knob_value(start, knob, ways.back().front()));
        }
        const std::vector<Knob> knobs = find_knobs(leader_);
        for (const std::size_t later : later_indices)
          add_first_steps(upcoming, leader_, knobs.at(later));
        upcoming.resize(std::min<std::size_t>(upcoming.size(), trials_left_--));
        lab_.prepare(upcoming);
        if (!lab_.beats(upcoming.front(), leader_)) break;
        leader_ = std::move(upcoming.front());
      }
      if (leader_ != start) return;
    }
  }

  Lab& lab_;
  SourceTree leader_;
  int trials_left_;
};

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

std::unique_ptr<Tuning> Tuning::start(Lab& lab, int id, int trials) {
  const Experiment& experiment = lab.run().at(id);
  if (trials == 0 || !is_promising(experiment)) return nullptr;
  const SourceTree kernel = lab.kernel_of(id);
  const std::vector<std::size_t> indices = new_knobs(lab, experiment, kernel);
  if (indices.empty()) return nullptr;

  lab.observer().notice(fmt::format("Tuning the new knobs of experiment {}.", id));
  const auto climb = [&lab, kernel, trials, indices] {
    return Climb(lab, kernel, trials).run(indices);
  };
  return std::make_unique<Tuning>(lab, experiment, kernel, std::async(std::launch::async, climb));
}

Tuning::Tuning(Lab& lab, const Experiment& experiment, SourceTree kernel,
               std::future<SourceTree> leader)
    : lab_(lab),
      id_(experiment.id),
      origin_(experiment.leads() ? id_ : experiment.parent.value()),
      kernel_(std::move(kernel)),
      draft_{.base = experiment.leads() ? std::nullopt : std::optional(id_),
             .branch = is_rewrite(experiment) && !experiment.leads() ? id_ : experiment.branch,
             .provider = kTuneProvider,
             .model = kTuneProvider},
      leader_(std::move(leader)) {}

bool Tuning::is_over(Seconds patience) {
  if (is_ready(leader_, patience)) {
    SourceTree leader = leader_.get();
    if (leader == kernel_) return true;
    draft_.hypothesis =
        fmt::format("Experiment {} with {}.", id_, describe_changes(kernel_, leader));
    // The trials picked a winner, so none of them may count towards keeping it.
    contender_.emplace(lab_, origin_, std::move(leader));
  }
  return contender_ ? contender_->has_verdict(patience) : !leader_.valid();
}

bool Tuning::record() {
  if (!contender_) return false;
  contender_->report(draft_);
  draft_.seconds = watch_.elapsed().count();
  lab_.record({draft_, contender_->kernel()});
  return true;
}

}  // namespace autokernel
