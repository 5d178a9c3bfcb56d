#pragma once

#include <functional>
#include <optional>
#include <string>

#include "autokernel/harness/judge.hpp"
#include "autokernel/store/run_writer.hpp"

namespace autokernel {

/// How the loop tells the user what is going on.
struct Observer {
  std::function<void(const std::string&)> stage = [](const std::string&) {};
  /// The only one that other threads call too.
  std::function<void(const std::string&)> notice = [](const std::string&) {};
  std::function<void(const Experiment&)> recorded = [](const Experiment&) {};
  std::function<void(double total_usd)> spent = [](double) {};
  /// Called often while the loop waits for a model.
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

/// A run together with its judge: keeps the best kernel, the scores and the folder in step.
class Lab {
 public:
  /// When the harness itself fails, the lab waits `first_pause`, then four times as long, and so
  /// on.
  Lab(RunWriter& writer, Judge& judge, const Target& target, Observer observer,
      Seconds first_pause = Seconds(2));

  const Run& run() const { return writer_.run(); }
  const Target& target() const { return target_; }
  const Observer& observer() const { return observer_; }
  const SourceTree& best_kernel() const { return best_kernel_; }

  /// Throws Error if the experiment has no kernel or its files were changed.
  SourceTree kernel_of(int id) const;

  /// Measures the starting kernel of a new run. Nothing is recorded unless it passes.
  Verdict start(const SourceTree& kernel, const std::string& name);

  /// Takes up a run that has started and rebuilds its derived files. If the machine has changed,
  /// measures a new baseline. The lab is ready only if the result is `passed`.
  Verdict resume();

  /// Judges a kernel against the best one.
  Verdict compare(const SourceTree& candidate);

  /// Whether a kernel is correct and beats `rival`, which must be correct.
  bool beats(const SourceTree& candidate, const SourceTree& rival);

  /// A kept kernel becomes the best one.
  const Experiment& record(Finding finding);

  /// Compares the finding's kernel with the best one, and records the outcome.
  const Experiment& judge_and_record(Finding finding);

  /// Times the best kernel against the starting one and records the gain, if they differ. Returns
  /// why that failed, if it did.
  std::optional<std::string> measure_gain();

  void adopt_digest(Digest digest);

 private:
  std::uint64_t next_seed();
  /// Calls the judge with a new seed, and again if the harness itself fails.
  Verdict ask_judge(const std::function<Verdict(std::uint64_t seed)>& call);
  Verdict contest(const SourceTree& candidate, const SourceTree& rival,
                  const std::set<std::string>& judged);
  Verdict bench(const SourceTree& kernel);
  Verdict measure_on_new_machine();
  const Experiment& publish(Finding finding, const std::string& diff);
  void write_best(const SourceTree& previous = {});

  RunWriter& writer_;
  Judge& judge_;
  const Target& target_;
  Observer observer_;
  Seconds first_pause_;
  SourceTree best_kernel_;
  std::uint64_t secret_seed_ = 0;
  std::uint64_t judge_calls_ = 0;
};

/// From the system's source of randomness.
std::uint64_t random_seed();

}  // namespace autokernel
