#pragma once

#include <string>
#include <string_view>

#include "autokernel/conversation/conversation.hpp"

// A conversation as plain text: for people, and for models that are reached without an API.
namespace autokernel {

/// The prompt, followed by its tools and how to call them.
std::string opening_text(const Prompt& prompt);

/// What the model said, with its calls in the form that `read_turn` takes.
std::string reply_text(const Turn& turn);

/// The calls' results, and the loop's remark.
std::string answer_text(const Turn& turn);

/// Each reply and its answer, under headings.
std::string turns_text(const std::vector<Turn>& turns);

/// Takes the calls out of a reply. One that is malformed has an error as its result.
Turn read_turn(std::string_view reply);

}  // namespace autokernel
