#pragma once

#include <future>

#include "autokernel/model/provider.hpp"
#include "conversation.hpp"

// Each request runs in a thread of its own, which saves the reply the moment it arrives. What it
// is given must outlive the future, which rethrows the provider's errors.
namespace autokernel {

/// A reply without its text, which has been saved.
struct Answer {
  Reply reply;
  bool was_received = false;  ///< False if the conversation is as it was.
  Seconds took{0};
};

/// A request that no model saw and that cost nothing is not held against the experiment.
std::future<Answer> request_reply(const Lab& lab, Provider& provider, Conversation& conversation,
                                  Prompt prompt);

/// The run's digest, brought up to date. If the request fails, only its usage has changed.
std::future<Digest> request_digest(const Lab& lab, Provider& helper);

}  // namespace autokernel
