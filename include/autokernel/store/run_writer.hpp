#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autokernel/store/journal.hpp"
#include "autokernel/store/run.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/source_tree.hpp"

namespace autokernel {

/// Another process holds the run folder's lock.
class RunInUse : public Error {
 public:
  using Error::Error;
};

/// Holds a run folder's run.lock. The system lets go of it however the process ends.
class RunLock {
 public:
  /// Creates the folder. Throws RunInUse, or Error if it is unwritable or holds something else
  /// but not the file `mark`.
  explicit RunLock(const fs::path& folder, std::string_view mark = "run.json");
  /// If the folder was renamed, brings along what has been written to its old place since.
  ~RunLock();
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  /// Where the folder is now, if that is no longer where it was locked.
  std::optional<fs::path> moved_to() const;

 private:
  fs::path folder_;
  int descriptor_ = -1;
  int folder_descriptor_ = -1;
};

/// The one process that may change a run folder. If that is renamed, the next write throws Error.
class RunWriter {
 public:
  /// Clears away what a killed writer left half written.
  explicit RunWriter(const fs::path& folder);
  ~RunWriter();

  /// False until the first baseline is recorded. Before that, only `run().folder` has a meaning.
  bool has_started() const { return !run_.experiments.empty(); }
  const Run& run() const { return run_; }

  /// Writes base/ and, if there is one, target/. The first baseline must be recorded next, and
  /// run.json appears with it.
  void start(RunInfo info, const SourceTree& base, const Target* target = nullptr);

  /// Gives the experiment its id and time. Its files are gathered in the slot's pending folder,
  /// which is then renamed, so a kill leaves either the journal or the experiment, never both.
  const Experiment& record(Experiment experiment, const std::string& diff,
                           const std::vector<Exchange>& exchanges, const std::string& slot);

  /// Run::take_in_retractions.
  void take_in_retractions();

  void record_gain(Gain gain);
  void record_peers(Peers peers);

  /// Adds them to those that the run has.
  void record_lessons(const std::vector<Lessons>& lessons);

  /// Does nothing if its kernel is no longer the best.
  void record_profile(BestProfile profile);

  /// Takes on what `write_digest` has saved.
  void adopt_digest(Digest digest) { run_.digest = std::move(digest); }

  /// Rewrites results.tsv and notes.md.
  void write_ledger();

  /// Makes best/ hold `kernel`, which may be empty. If the user has changed best/, it is moved
  /// aside first, and the result says where to. A kill can leave files of `kernel` mixed with those
  /// of `previous`.
  std::optional<fs::path> write_best(const SourceTree& kernel,
                                     const SourceTree& previous = {}) const;

 private:
  void require_in_place() const;

  RunLock lock_;
  Run run_;
};

/// For the thread that has just received it, in the process that holds the RunWriter.
void write_digest(const fs::path& run_folder, const Digest& digest);

}  // namespace autokernel
