#pragma once

#include <optional>
#include <string>

#include "autokernel/loop/lab.hpp"
#include "autokernel/loop/repair.hpp"
#include "autokernel/support/stop.hpp"

namespace autokernel {

/// One experiment made from replies: the first, then its repairs. Each reply is saved before it
/// is judged, and a conversation opened on the same slot after a kill finds it there.
class Conversation {
 public:
  Conversation(Lab& lab, std::string slot, const std::string& provider, const std::string& model);

  /// Whether any reply has been received, in this process or before it.
  bool has_replies() const { return !journal_.exchanges.empty(); }
  int replies_judged() const { return static_cast<int>(attempts_.size()); }

  /// Saves a reply for `judge_saved_replies`.
  void receive(Exchange exchange);
  void judge_saved_replies();

  /// What to ask the model to mend; null once the outcome is final.
  const Repair* open_fault() const { return is_settled_ ? nullptr : &repair_; }

  /// Needs at least one reply judged. Ends the conversation.
  const Experiment& record();

 private:
  Attempt judge_reply(Exchange& exchange);
  const Verdict& verdict_for(const SourceTree& kernel, Exchange& exchange);
  void save();

  Lab& lab_;
  std::string slot_;
  Journal journal_;
  double earlier_seconds_ = 0;
  Stopwatch watch_;
  std::vector<Attempt> attempts_;
  Repair repair_;
  std::string note_;
  Attempt outcome_;
  bool is_settled_ = false;
};

/// Throws Error if the file is unreadable or larger than a reply may be.
std::string read_reply(const fs::path& path);

/// Judges one reply or bare diff as the run's next experiment, with no repairs.
const Experiment& try_reply(Lab& lab, const std::string& reply);

/// Identifies a reply in Attempt::reply_hash.
std::string reply_hash(const std::string& reply);

}  // namespace autokernel
