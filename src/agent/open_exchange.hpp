#pragma once

#include <string>

#include "autokernel/agent/tools.hpp"
#include "autokernel/store/journal.hpp"

// The steps of a conversation that are the loop's. `start` is the kernel that it began with.
namespace autokernel {

/// The first call of the latest turn that has no result; null if there is none.
ToolCall* unanswered_call(Exchange& exchange);

/// Gives that call its result. A submission closes the exchange.
void answer_call(Exchange& exchange, Workbench& workbench, const SourceTree& start,
                 bool is_last_turn);

/// Whether the latest turn called no tool, and has yet to be answered.
bool ends_in_words(const Exchange& exchange);

/// Closes the exchange with that turn, or answers why its edit does not apply.
void take_words(Exchange& exchange, const SourceTree& start);

/// Closes it for a reason that is not the model's choice. What has been paid for is still judged.
void cut_short(Exchange& exchange, const std::string& why, Status status = Status::model_error);

}  // namespace autokernel
