#pragma once

#include <string>

#include "autokernel/agent/researcher.hpp"
#include "autokernel/lab/lab.hpp"

namespace autokernel {

/// One experiment, from the replies that the candidate already has and those that the researcher,
/// if there is one, brings. Its journal is saved at every step, so another process can go on with
/// it. Null if it got no reply, or awaits one.
const Experiment* run_experiment(Lab& lab, Candidate candidate, Researcher* researcher = nullptr,
                                 const Assignment& assignment = {});

/// The exchange's working copy, which began as `start`, as a reply that `try` takes.
std::string describe_submission(const Exchange& exchange, const SourceTree& start);

/// Identifies a reply in Attempt::reply_hash.
std::string reply_hash(const std::string& reply);

}  // namespace autokernel
