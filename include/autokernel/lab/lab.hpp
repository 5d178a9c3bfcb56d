#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "autokernel/judge/pool.hpp"
#include "autokernel/lab/baton.hpp"
#include "autokernel/lab/retraction.hpp"
#include "autokernel/store/run_writer.hpp"

namespace autokernel {

/// How the user hears what is going on. Only `notice` is called without the baton.
struct Observer {
  std::function<void(const std::string&)> notice = [](const std::string&) {};
  std::function<void(const Experiment&)> recorded = [](const Experiment&) {};
  /// Whenever the search waits. `requests` is 0 unless models are all that it waits for.
  std::function<void(int requests, double night_usd)> idle = [](int, double) {};
};

/// An experiment before it has a place in the run. Its *origin* is the best kernel that it stems
/// from, and its *parent* the best kernel that it is judged against.
struct Candidate : Journal {
  /// What becomes of it once another kernel than its origin is the best.
  enum class IfOvertaken { rebase, judge_as_it_is, withdraw };

  std::string slot = "direct";  ///< The pending folder that the experiment takes over.
  IfOvertaken if_overtaken = IfOvertaken::rebase;
  std::vector<SourceTree> upcoming;  ///< For Judge::prepare.
};

/// A run together with its workers: keeps the best kernel, the scores and the folder in step.
/// Every call needs the baton, which the thread that opens the lab holds from the start.
class Lab {
 public:
  static constexpr Seconds kFirstPause{2};

  /// For `first_pause`, see JudgePool::ask. With a `sibling`, whose workers must be the same cards
  /// in the same order, the two labs have one baton and take turns at the cards.
  Lab(RunWriter& writer, const std::vector<Worker>& workers, const Target& target,
      Observer observer, Seconds first_pause = kFirstPause, Lab* sibling = nullptr);

  Baton& baton() { return baton_; }
  const Run& run() const { return writer_.run(); }
  const Target& target() const { return target_; }
  const Observer& observer() const { return observer_; }
  /// Empty while the run has no kernel.
  const SourceTree& best_kernel() const { return best_kernel_; }
  const Machine& machine() const { return pool_.machine(); }
  int workers() const { return pool_.size(); }
  bool is_judging() const {
    return shared_->compiling > 0 || shared_->turns_taken > shared_->turns_ended;
  }

  /// Throws Error if the experiment has no kernel or its files were changed.
  SourceTree kernel_of(int id) const;

  /// A change to experiment `origin`, made to the best kernel instead. Unset if the two conflict.
  std::optional<SourceTree> merged_with_best(int origin, const SourceTree& kernel) const;

  /// The only way to the keep rule: rebases the kernel, judges it against the best one, and records
  /// it. Null if it was withdrawn, or is a reply's and has a fault that another reply can repair.
  const Experiment* submit(Candidate& candidate);

  /// Records a candidate that is not kept, with the status that it has.
  const Experiment& give_up(Candidate candidate);

  /// An unrecorded trial of the first of `upcoming`, against a rival that is correct.
  bool beats(const std::vector<SourceTree>& upcoming, const SourceTree& rival);

  /// Profiles the best kernel, and records that if it worked. Error means that no worker could.
  Profile profile(const std::vector<std::string>& sizes);

  /// Records what the user already has. In peers.cpp. Error means that no worker could.
  void time_peers(Seconds limit);

  void adopt_digest(Digest digest);

  // These three are in studies.cpp. They record nothing, and throw Error if no worker could answer.

  Inspection inspect(const SourceTree& kernel, bool disassembles);
  Study study(const Question& question);
  Profile count_with_nsight(const SourceTree& kernel, const std::vector<std::string>& sizes);

  // The rest is in baseline.cpp.

  /// Measures the starting kernel of a new run. Nothing is recorded unless it passes. If it is
  /// empty, the run starts blank, and the first candidate that passes is kept.
  Verdict start(const SourceTree& kernel, const std::string& name);

  /// Takes up a run that has started and rebuilds its derived files. If the machine has changed or
  /// a kernel has been retracted, measures a new baseline. The lab is ready only if that passes.
  Verdict resume();

  /// After a retraction, by this process or another, goes on from the last kernel that passes, as a
  /// new baseline. Throws Error if none does.
  void heed_retractions();

  /// Whether the best kernel has proved wrong at any time since the lab was opened.
  bool has_lost_its_best() const { return has_lost_its_best_; }

  /// Times the best kernel against the starting one and records the gain, if they differ. Returns
  /// why that failed, if it did. A best kernel that proves wrong gives way to its ancestors.
  std::optional<std::string> measure_gain();

 private:
  /// What sibling labs have in common.
  struct Shared {
    Baton baton;
    std::lock_guard<Baton> opener{baton};
    int compiling = 0;
    int turns_taken = 0;
    int turns_ended = 0;
  };

  /// Waits, in order of arrival, until there is a worker for each who has a turn.
  Finally take_turn();
  /// Makes the best kernel the candidate's parent. False if that withdraws it.
  bool rebase_onto_best(Candidate& candidate) const;
  Verdict compile(const SourceTree& challenger, const SourceTree& rival,
                  const std::vector<SourceTree>& upcoming);
  /// Without the baton, and without a turn at a card.
  void while_compiling(const std::function<void()>& build);
  Verdict judge_against_best(const Candidate& candidate);
  /// If the rival proves wrong, it is retracted, and the result says nothing of the challenger.
  Verdict contest(const SourceTree& challenger, const SourceTree& rival,
                  const std::set<std::string>& judged, std::optional<int> most_tries = {});
  /// JudgePool::ask, without the baton, of a judge that knows the run's failing cases.
  void ask(const JudgePool::Call& call, std::optional<int> most_tries = {});
  const Experiment& record(Candidate candidate);
  const Experiment& publish(Candidate candidate, const std::string& diff = "");
  void write_best(const SourceTree& previous = {});
  /// A file that can be rebuilt is not worth the night.
  void write_derived(const std::function<void()>& write);

  /// Retracts the kernel if it proves wrong on the card of this name.
  Verdict bench_again(const SourceTree& kernel, const std::string& card);
  Verdict renew_baseline();
  /// Returns whether there were new ones.
  bool take_in_retractions();

  std::shared_ptr<Shared> shared_;
  Baton& baton_ = shared_->baton;
  RunWriter& writer_;
  JudgePool pool_;
  const Target& target_;
  Observer observer_;
  SourceTree best_kernel_;
  bool is_renewing_baseline_ = false;
  bool has_said_unchecked_ = false;
  bool has_lost_its_best_ = false;
  /// The kernels beside which a rival has failed. A second time, they may be to blame.
  std::set<std::string> witnesses_;
};

}  // namespace autokernel
