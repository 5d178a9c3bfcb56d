#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "autokernel/agent/allowance.hpp"
#include "autokernel/agent/prompt.hpp"

namespace autokernel {

/// Asks the model for the replies of all experiments, and learns what its server takes.
class Researcher {
 public:
  struct Terms {
    int repairs = 0;   ///< Per experiment.
    int requests = 1;  ///< At once.
    std::function<bool()>
        allows_more;  ///< Whether an experiment under way may make another request.
    std::function<void(Seconds took)> on_whole_reply;
    std::function<int()> whole_replies;   ///< So far, on all targets.
    std::function<bool()> is_time_short;  ///< Called without the baton.
    Allowance allowance;
    bool uses_nsight = true;
  };

  /// What the requests so far have shown.
  struct State {
    bool has_answered = false;  ///< Well, in this night.
    int requests = 0;           ///< In flight.
    /// `exhausted` or `over_budget`, once a request has ended so.
    std::optional<Reply::Kind> spent_out;
    std::string dead_end;  ///< Why no prompt can pass, with the fix.
    /// By slot, the file in which a later run will look for that experiment's next reply.
    std::map<std::string, std::string> awaited;
  };

  Researcher(Lab& lab, Provider& provider, Terms terms, bool has_answered)
      : lab_(lab), provider_(provider), terms_(std::move(terms)), state_{has_answered} {}

  const State& state() const { return state_; }

  const Terms& terms() const { return terms_; }

  /// The prompts that were turned down since the last whole reply on any target, and one for each
  /// earlier spell of that.
  int rejections() const;

  /// Adds an exchange and saves it: the first for the assignment, and later ones to repair the
  /// candidate. False if there is none.
  bool ask(Candidate& candidate, const Assignment& assignment);

  /// Adds a turn to the open exchange, or closes it. False if its reply is awaited.
  bool go_on(Candidate& candidate);

  /// For a reply with neither a call nor an edit. A server may drop the tools without a word.
  void doubt_tools();

 private:
  /// The fullest that fits, with tools if any does, or else the shortest. Sets `brevity`.
  Prompt opening(const Candidate& candidate, const Assignment& assignment, int& brevity) const;
  /// Why the open exchange can have no further turn, if it cannot.
  std::optional<std::string> bars_turn(const Candidate& candidate) const;
  Reply request(Candidate& candidate, const Prompt& prompt);
  void add_turn(Candidate& candidate, const Reply& reply, std::size_t room_bytes) const;
  void pause_tools(const std::string& why);
  /// Returns whether the server has shown that a prompt of this length is too long.
  bool learn_room(const Reply& reply, std::size_t prompt_bytes);

  Lab& lab_;
  Provider& provider_;
  Terms terms_;
  State state_;
  std::size_t known_room_bytes_ = SIZE_MAX;
  std::size_t suspected_room_bytes_ = SIZE_MAX;
  int replies_until_cleared_ = 0;
  /// By the number of whole replies before them. A reply on this target clears it.
  std::map<int, int> rejections_;
  bool do_tools_work_ = false;
  bool are_tools_refused_ = false;
  int replies_until_tools_ = 0;
  int next_tools_pause_ = 4;  ///< In replies.
};

/// Has the helper model bring the run's digest up to date. If that fails, only its usage changes.
void update_digest(Lab& lab, Provider& helper);

}  // namespace autokernel
