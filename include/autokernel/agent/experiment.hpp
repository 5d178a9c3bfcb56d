#pragma once

#include <functional>
#include <string>

#include "autokernel/lab/lab.hpp"

namespace autokernel {

/// Adds one more reply to the candidate's exchanges and saves it. False if there is none.
using AskForReply = std::function<bool(Candidate&)>;

/// One experiment, from the replies that the candidate already has and those that `ask` brings. Its
/// journal is saved at every step, so another process can go on with it. Null if it got no reply.
const Experiment* run_experiment(Lab& lab, Candidate candidate, const AskForReply& ask);

/// Identifies a reply in Attempt::reply_hash.
std::string reply_hash(const std::string& reply);

}  // namespace autokernel
