#pragma once

#include <optional>
#include <string>

#include "autokernel/loop/lab.hpp"
#include "autokernel/loop/repair.hpp"
#include "autokernel/loop/strategy.hpp"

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

  /// Applies the unjudged reply, rebases the result if the best kernel has changed meanwhile, and
  /// judges it. Returns whether the outcome is final, in which case `record` must follow at once.
  bool judge_reply();

  /// What to ask the model to mend, after a reply whose outcome was not final.
  Repair fault() const;

  /// Needs at least one reply judged. Ends the conversation.
  const Experiment& record();

 private:
  bool take_proposal(const std::string& reply, Attempt& attempt);
  void judge_kernel(SourceTree kernel);
  const SourceTree& current_kernel() const {
    return journal_.kernel ? *journal_.kernel : origin_kernel_;
  }

  Lab& lab_;
  std::string slot_;
  fs::path folder_;
  Journal journal_;
  SourceTree origin_kernel_;
};

/// For an experiment on the best kernel, or on the head of a side branch.
Journal new_journal(const Run& run, const std::string& provider, const std::string& model,
                    const std::optional<Branch>& branch = {});

/// Identifies a reply in Attempt::reply_hash.
std::string reply_hash(const std::string& reply);

}  // namespace autokernel
