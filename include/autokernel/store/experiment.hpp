#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "autokernel/core/machine.hpp"
#include "autokernel/core/verdict.hpp"

namespace autokernel {

enum class Status {
  baseline,
  kept,
  not_faster,
  unconfirmed,
  duplicate,
  bad_edit,
  compile_error,
  violation,
  incorrect,
  crashed,
  timeout,
  refused,
  model_error,
  retracted,  ///< Stored as kept. A Retraction has since shown the kernel to be wrong.
};

/// The enumerator's name.
std::string_view to_string(Status status);

/// The status of a candidate that Judge::compare gave this outcome.
Status status_of(Outcome outcome);

/// Whether the edit or its kernel is faulty, as opposed to slow or never written.
bool is_repairable(Status status);

/// The kind of step that an experiment takes.
enum class Move {
  improve,    ///< Changes the best kernel.
  fresh,      ///< Writes a new design, as it was told to or by its own choice.
  pursue,     ///< Goes on with a design that is correct but not yet faster.
  follow_up,  ///< Goes on with a kernel that won at some sizes and lost at others.
  revisit,    ///< Goes back to another kernel of the archive.
};

/// The enumerator's name.
std::string_view to_string(Move move);

/// What replies cost. A figure that the provider did not report stays unset.
struct Usage {
  std::optional<std::int64_t> input_tokens;
  std::optional<std::int64_t> cache_read_tokens;
  std::optional<std::int64_t> cache_write_tokens;
  std::optional<std::int64_t> output_tokens;
  std::optional<double> cost_usd;
  bool is_estimate = false;  ///< The cost is an upper estimate, at least in part.

  Usage& operator+=(const Usage& other);
};

/// What became of one reply within an experiment.
struct Attempt {
  std::string reply_hash;
  Status status = Status::bad_edit;
  std::string reason;
};

/// The content of a verdict.json.
struct Experiment {
  int id = 0;
  std::string utc;
  std::optional<int> parent;  ///< Unset for the first baseline only.
  /// The experiment whose kernel the change was written for, if that is not the parent's kernel.
  std::optional<int> base;
  std::optional<int> branch;  ///< The experiment whose side branch this continues.
  Move move = Move::improve;
  std::string aim;  ///< The scored size that it was told to aim at, if any.
  Status status = Status::baseline;
  std::optional<double> score;
  std::string hypothesis;
  std::string note;
  std::string reason;
  std::string provider;  ///< A provider's name, "try" or "tune". Empty for a baseline.
  std::string model;
  std::string ticket;  ///< By which a waiting `try` finds its experiment.
  Usage usage;
  double seconds = 0;
  std::vector<Attempt> attempts;  ///< The first reply, then the repairs.
  std::string source_hash;        ///< hash_tree of the kernel; empty if no edit gave one.
  Machine machine;
  std::optional<Verdict> verdict;       ///< Unset if the harness saw nothing.
  std::size_t retractions_checked = 0;  ///< Of a baseline: how many failing cases it has passed.
  bool is_retracted = false;            ///< Not stored: it follows from Run::retractions.

  /// Whether it is the baseline of a run that has no kernel yet.
  bool is_blank() const { return status == Status::baseline && !score && source_hash.empty(); }

  /// Whether this experiment's kernel became the best one, and has not proved wrong since.
  bool leads() const {
    return (status == Status::baseline || status == Status::kept) && !is_retracted && !is_blank();
  }
  /// Whether its kernel has passed every check that it was put to, however fast it is.
  bool is_correct() const {
    return leads() || status == Status::not_faster || status == Status::unconfirmed;
  }
  bool has_diff() const { return status != Status::baseline && !source_hash.empty(); }

  /// Over the parent in the timed run with this index, if there was such a run.
  std::optional<double> speedup(std::size_t run_index) const;

  /// Over the parent in the last timed run.
  std::optional<double> last_speedup() const { return speedup(1) ? speedup(1) : speedup(0); }

  /// The size in the last timed run; null if it was not timed there.
  const SizeTiming* timing(std::string_view size_name) const;
};

/// The geometric mean over the size's pairs; unset if it has none.
std::optional<double> size_speedup(const SizeTiming& timing);

/// Such as "2026-03-01T22:10:05Z".
std::string utc_now();

void to_json(nlohmann::json& json, const Usage& usage);
void to_json(nlohmann::json& json, const Experiment& experiment);
void from_json(const nlohmann::json& json, Experiment& experiment);

}  // namespace autokernel
