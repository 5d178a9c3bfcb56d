#pragma once

#include <functional>
#include <future>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "autokernel/loop/judge_pool.hpp"
#include "autokernel/loop/retraction.hpp"
#include "autokernel/store/run_writer.hpp"

namespace autokernel {

/// How the loop tells the user what is going on.
struct Observer {
  std::function<void(const std::string&)> stage = [](const std::string&) {};
  /// The only one that other threads call too.
  std::function<void(const std::string&)> notice = [](const std::string&) {};
  std::function<void(const Experiment&)> recorded = [](const Experiment&) {};
  std::function<void(double total_usd)> spent = [](double) {};
  /// Called often while the loop waits.
  std::function<void()> idle = [] {};
};

/// An experiment whose outcome is known, before it has a place in the run.
struct Finding {
  /// The lab fills in id, time, score, source hash and machine. The parent defaults to the best.
  Experiment experiment;
  std::optional<SourceTree> kernel;  ///< Unset if no edit gave a new one.
  std::vector<Exchange> exchanges;
  std::string slot = "direct";  ///< The pending folder that the experiment takes over.
};

/// A run together with its workers: keeps the best kernel, the scores and the folder in step.
/// It belongs to one thread, but others may call `beats` and `prepare`.
class Lab {
 public:
  /// When the harness itself fails, the lab waits `first_pause`, then four times as long, and so
  /// on.
  Lab(RunWriter& writer, const std::vector<Worker>& workers, const Target& target,
      Observer observer, Seconds first_pause = Seconds(2));

  const Run& run() const { return writer_.run(); }
  const Target& target() const { return target_; }
  const Observer& observer() const { return observer_; }
  const SourceTree& best_kernel() const { return best_kernel_; }
  int workers() const { return judges_.size(); }

  /// Throws Error if the experiment has no kernel or its files were changed.
  SourceTree kernel_of(int id) const;

  /// Measures the starting kernel of a new run. Nothing is recorded unless it passes.
  Verdict start(const SourceTree& kernel, const std::string& name);

  /// Takes up a run that has started and rebuilds its derived files. If the machine has changed or
  /// a kernel has been retracted, measures a new baseline. The lab is ready only if the result is
  /// `passed`.
  Verdict resume();

  /// After a retraction, by this process or another, goes on from the last kernel that passes, as a
  /// new baseline. Throws Error if none does.
  void heed_retractions();

  /// Whether the best kernel has proved wrong at any time since the lab was opened.
  bool has_lost_its_best() const { return has_lost_its_best_; }

  /// Judges a kernel against the one that is best now, in a thread of its own. Ask `is_stale` next.
  std::future<Verdict> compare(const SourceTree& candidate);

  /// Whether a verdict of `compare` is void: the parent has proved wrong, or was beaten but is no
  /// longer the best.
  bool is_stale(const Verdict& verdict, int parent);

  /// See Judge::prepare. Several workers compile side by side anyway, so it does nothing for them.
  void prepare(const std::vector<SourceTree>& kernels);

  /// Profiles the kernel that is best now, in a thread of its own. Error means that no worker
  /// could.
  std::future<Profile> profile(const std::vector<std::string>& sizes);
  void record_profile(BestProfile profile);

  /// Whether a kernel is correct and beats `rival`, which must be correct.
  bool beats(const SourceTree& candidate, const SourceTree& rival);

  /// A kept kernel becomes the best one, which its parent must have been until now.
  const Experiment& record(Finding finding);

  /// Compares the finding's kernel with the best one, and records the outcome.
  const Experiment& judge_and_record(Finding finding);

  /// Times the best kernel against the starting one and records the gain, if they differ. Returns
  /// why that failed, if it did. A best kernel that proves wrong gives way to its ancestors.
  std::optional<std::string> measure_gain();

  void adopt_digest(Digest digest);

 private:
  using JudgeCall = std::function<Verdict(Judge&, std::uint64_t seed)>;

  /// Asks a worker with a new seed.
  Verdict ask_once(const JudgeCall& call);
  /// ask_once, and again if the harness itself fails.
  Verdict ask_judge(const JudgeCall& call, std::optional<int> most_tries = {});
  /// If the rival proves wrong, it is retracted, and the result says nothing of the candidate.
  Verdict contest(const SourceTree& candidate, const SourceTree& rival,
                  const std::set<std::string>& judged, std::optional<int> most_tries = {});
  Verdict bench(const SourceTree& kernel);
  /// Retracts the kernel if it proves wrong.
  Verdict bench_again(const SourceTree& kernel, const std::string& card);
  Verdict renew_baseline();
  void take_in_retractions();
  void write_ledger();
  /// A file that can be rebuilt is not worth the night.
  void write_derived(const std::function<void()>& write);
  const Experiment& publish(Finding finding, const std::string& diff);
  void write_best(const SourceTree& previous = {});

  RunWriter& writer_;
  JudgePool judges_;
  const Target& target_;
  Observer observer_;
  Seconds first_pause_;
  SourceTree best_kernel_;
  bool has_said_unchecked_ = false;
  bool has_lost_its_best_ = false;
  std::mutex witnesses_mutex_;
  /// The candidates beside which a rival has failed. A second time, the candidate may be to blame.
  std::set<std::string> witnesses_;
};

}  // namespace autokernel
