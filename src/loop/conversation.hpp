#pragma once

#include <optional>
#include <string>

#include "autokernel/loop/repair.hpp"
#include "autokernel/loop/strategy.hpp"
#include "contender.hpp"

namespace autokernel {

/// One experiment made from replies: the first, then its repairs. Its journal is saved at every
/// step, so a conversation can go on in another process.
class Conversation {
 public:
  Conversation(Lab& lab, std::string slot, Journal journal);

  const std::string& slot() const { return slot_; }
  const Experiment& draft() const { return journal_.draft; }

  bool has_replies() const { return !journal_.exchanges.empty(); }
  bool has_unjudged_reply() const { return draft().attempts.size() < journal_.exchanges.size(); }

  /// Saves a reply. Another thread may call this while nothing else uses the conversation.
  void receive(Exchange exchange, const Usage& usage, Seconds took);

  /// Applies the unjudged reply, and has a worker judge the result as a Contender.
  void start_judging();
  bool is_being_judged() const { return attempt_.has_value(); }

  /// Waits at most `patience`. Once this holds, `finish_judging` must follow at once.
  bool has_outcome(Seconds patience = Seconds(0));

  /// Returns whether the outcome is final, in which case `record` must follow at once.
  bool finish_judging();

  /// What to ask the model to mend, after a reply whose outcome was not final.
  Repair fault() const;

  /// Needs at least one reply judged. Ends the conversation.
  const Experiment& record();

 private:
  /// Returns whether the model gave up.
  bool take_proposal(const std::string& reply, Attempt& attempt);
  void take_verdict(Attempt& attempt);
  const SourceTree& current_kernel() const {
    return journal_.kernel ? *journal_.kernel : origin_kernel_;
  }

  Lab& lab_;
  std::string slot_;
  fs::path folder_;
  Journal journal_;
  SourceTree origin_kernel_;

  // While a reply is being judged.
  std::optional<Attempt> attempt_;
  std::optional<Contender> contender_;
  bool is_final_ = false;
  Stopwatch judging_;
};

/// For an experiment on the best kernel, or on the head of a side branch.
Journal new_journal(const Run& run, const std::string& provider, const std::string& model,
                    const std::optional<Branch>& branch = {});

/// Identifies a reply in Attempt::reply_hash.
std::string reply_hash(const std::string& reply);

}  // namespace autokernel
