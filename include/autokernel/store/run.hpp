#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "autokernel/core/peers.hpp"
#include "autokernel/core/profile.hpp"
#include "autokernel/spec/target.hpp"
#include "autokernel/store/experiment.hpp"
#include "autokernel/store/retraction.hpp"
#include "autokernel/support/files.hpp"

namespace autokernel {

/// Raised only when an older reader would misread a folder. Readers pass over unknown fields.
inline constexpr int kRunFormat = 1;

/// The content of run.json.
struct RunInfo {
  std::string target;
  std::string target_hash;  ///< Of the copy in target/; empty if the run has none.
  Parameters parameters;
  std::vector<std::string> sizes;  ///< The scored sizes' names.
  std::string from;                ///< The starting kernel's name.
  Machine machine;                 ///< Of the first baseline.
};

/// The content of digest.json: what the helper model has made of the experiments so far.
struct Digest {
  int through = 0;  ///< The last experiment that it covers.
  std::string text;
  Usage usage;  ///< Of all digests together.
};

/// The content of gain.json: the best kernel timed against the starting one, in a run that played
/// no part in choosing it.
struct Gain {
  int id = 0;  ///< The best experiment at the time.
  std::string utc;
  TimedRun run;
};

void to_json(nlohmann::json& json, const Gain& gain);

/// The content of profile.json.
struct BestProfile {
  int id = 0;  ///< The best experiment at the time.
  Profile profile;
};

/// An earlier run's part of lessons.json. All of its text may be a stranger's.
struct Lessons {
  std::string run_id;
  std::string source;                ///< Its target, starting kernel and card.
  std::vector<std::string> entries;  ///< The most telling first.
};

/// The content of peers.json.
struct Peers {
  std::string card;  ///< Machine::name.
  std::string utc;
  PeerTimes times;
  double allowed_seconds = 0;
};

/// A run folder's records in memory. Nothing here writes.
struct Run {
  fs::path folder;
  RunInfo info;
  std::vector<Experiment> experiments;  ///< By rising id; the first is a baseline.
  std::vector<Retraction> retractions;
  Digest digest;
  std::optional<Gain> gain;            ///< Unset unless it was measured for the present best.
  std::optional<BestProfile> profile;  ///< Likewise.
  std::vector<Lessons> lessons;        ///< From --lessons, the oldest first.
  std::optional<Peers> peers;

  /// The run's own copy of its target, or without one the built-in target of its name. Throws Error
  /// if the copy was changed.
  Target target() const;

  /// Throws Error if there is no such experiment.
  const Experiment& at(int id) const;

  /// The latest that leads. If all of them have proved wrong, the first baseline, which is then
  /// retracted too, or blank.
  const Experiment& best() const;

  /// What scores count from: the first baseline, or after a blank one the best kernel's first
  /// ancestor.
  const Experiment& start() const;

  /// Null unless the kernel of this hash has proved wrong.
  const Retraction* retraction_of(const std::string& source_hash) const;

  /// Reads the retractions again, and marks the experiments that they concern.
  void take_in_retractions();

  /// The latest baseline and what follows it: the figures that may be compared with each other.
  std::span<const Experiment> since_baseline() const;

  /// From the first baseline, through its descendants, to `id`.
  std::vector<const Experiment*> lineage(int id) const;

  /// The best kernel at each scored size. A change is not timed at a size that it does not
  /// affect, so each figure comes from the latest ancestor that measured it.
  std::vector<SizeTiming> best_timings() const;

  /// best_timings, or those of the gain, with the starting kernel as the parent where that was
  /// timed on this machine.
  std::vector<SizeTiming> timings_since_start() const;

  /// The score that an experiment's last timed run gives it, kept or not.
  std::optional<double> reached_score(const Experiment& experiment) const;

  Usage total_usage() const;
  fs::path experiment_folder(int id) const;

  /// The experiment's change.diff; empty if it has none.
  std::string diff(const Experiment& experiment) const;

  /// The model's calls and their results, as text; empty if it called no tool.
  std::string conversation(const Experiment& experiment) const;
};

/// Unset unless the folder holds a run with its first baseline. Throws Error for a damaged or
/// missing record, a link among the records, or a newer format.
std::optional<Run> read_run(const fs::path& folder);

}  // namespace autokernel
