#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "autokernel/agent/prompt.hpp"

namespace autokernel {

/// Asks the model for the replies of all experiments, and learns what its server takes.
class Researcher {
 public:
  struct Terms {
    int repairs = 0;   ///< Per experiment.
    int requests = 1;  ///< At once.
    std::function<bool()> allows_repair;
    std::function<void(Seconds took)> on_whole_reply;
  };

  /// What the requests so far have shown.
  struct State {
    bool has_answered = false;  ///< Well, in this night.
    int requests = 0;           ///< In flight.
    /// `exhausted` or `over_budget`, once a request has ended so.
    std::optional<Reply::Kind> spent_out;
    std::string dead_end;  ///< Why no prompt can pass, with the fix.
  };

  Researcher(Lab& lab, Provider& provider, Terms terms, bool has_answered)
      : lab_(lab), provider_(provider), terms_(std::move(terms)), state_{has_answered} {}

  const State& state() const { return state_; }

  /// An AskForReply: the first for the assignment, and later ones to repair the candidate.
  bool ask(Candidate& candidate, const Assignment& assignment);

 private:
  Reply request(Candidate& candidate, const Prompt& prompt);
  /// Returns whether the server has shown that a prompt of this length is too long.
  bool learn_room(const Reply& reply, std::size_t prompt_bytes);

  Lab& lab_;
  Provider& provider_;
  Terms terms_;
  State state_;
  std::size_t known_room_bytes_ = SIZE_MAX;
  std::size_t suspected_room_bytes_ = SIZE_MAX;
  int replies_until_cleared_ = 0;
};

/// Has the helper model bring the run's digest up to date. If that fails, only its usage changes.
void update_digest(Lab& lab, Provider& helper);

}  // namespace autokernel
