#include "open_exchange.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "autokernel/agent/allowance.hpp"
#include "autokernel/conversation/thinking.hpp"
#include "autokernel/edit/edit.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// What stands in for a hypothesis that the model never gave.
std::string first_words(const Exchange& exchange) {
  for (const Turn& turn : exchange.conversation.turns) {
    const std::string words = single_line(without_thinking(turn.text).value_or(""));
    if (!words.empty()) return shorten(words, 400);
  }
  return "";
}

/// Why this call of the turn and those after it must not run, if so.
std::optional<std::string> bars_call(const Turn& turn, const ToolCall& call) {
  const std::span earlier(turn.calls.data(), &call);
  if (earlier.size() >= Allowance::kCallsPerReply)
    return fmt::format("a reply may hold {} calls", Allowance::kCallsPerReply);
  // A server that knows a model's calls but not its thinking takes calls out of that too.
  if (!without_thinking(turn.text)) return "the call stands inside your thinking. Close that first";
  // The kernel may have only part of the change that is described.
  if (call.name == "submit" && std::ranges::any_of(earlier, &ToolCall::is_error))
    return "an earlier call of this reply failed. Mend that, and submit again";
  return std::nullopt;
}

bool takes_the_card(const ToolCall& call) {
  return call.name == "check" || call.name == "bench" || call.name == "profile";
}

/// Whether only measurements stand between this call and a submission that nothing bars.
bool leads_to_submission(const Turn& turn, const ToolCall& call) {
  const auto next = std::find_if_not(&call, turn.calls.data() + turn.calls.size(), takes_the_card);
  return next != turn.calls.data() + turn.calls.size() && next->name == "submit" &&
         !bars_call(turn, *next);
}

}  // namespace

ToolCall* unanswered_call(Exchange& exchange) {
  if (exchange.conversation.turns.empty()) return nullptr;
  std::vector<ToolCall>& calls = exchange.conversation.turns.back().calls;
  const auto found = std::ranges::find(calls, "", &ToolCall::result);
  return found == calls.end() ? nullptr : &*found;
}

void answer_call(Exchange& exchange, Workbench& workbench, const SourceTree& start,
                 bool is_last_turn) {
  ToolCall* call = unanswered_call(exchange);
  std::vector<ToolCall>& calls = exchange.conversation.turns.back().calls;
  if (const std::optional<std::string> why = bars_call(exchange.conversation.turns.back(), *call)) {
    for (; call != calls.data() + calls.size(); ++call) {
      call->result = fmt::format("Not run: {}.", *why);
      call->is_error = true;
    }
    return;
  }
  if (takes_the_card(*call) &&
      (is_last_turn || leads_to_submission(exchange.conversation.turns.back(), *call))) {
    call->result = "Not run, since the experiment would be over before you could read the result.";
    return;
  }
  ToolResult result = workbench.call(call->name, call->arguments);
  call->result = std::move(result.text);
  call->is_error = result.is_error;
  exchange.working_copy =
      workbench.kernel() == start ? std::nullopt : std::optional(workbench.kernel());
  if (!result.submission) return;
  exchange.working_copy = workbench.kernel();
  exchange.hypothesis = result.submission->hypothesis;
  exchange.note = result.submission->note;
  exchange.is_open = false;
}

bool ends_in_words(const Exchange& exchange) {
  const std::vector<Turn>& turns = exchange.conversation.turns;
  return !turns.empty() && turns.back().calls.empty() && turns.back().remark.empty();
}

void take_words(Exchange& exchange, const SourceTree& start) {
  Turn& turn = exchange.conversation.turns.back();
  if (!exchange.working_copy) {
    exchange.reply = turn.text;
    exchange.is_open = false;
    if (exchange.conversation.turns.size() == 1) exchange.conversation = {};
    return;
  }
  // A model may close with a diff of what it has already done.
  Proposal proposal = apply_reply(turn.text, start);
  if (proposal.kernel != exchange.working_copy) {
    proposal = apply_reply(turn.text, *exchange.working_copy);
  }
  if (proposal.has_edit && !proposal.kernel) {
    turn.remark = fmt::format(
        "The edit in that reply does not apply to the working copy, which is as it was: {}\n"
        "Use `edit`, and then `submit`.",
        proposal.error);
    return;
  }
  if (proposal.kernel) exchange.working_copy = std::move(proposal.kernel);
  exchange.hypothesis = proposal.hypothesis.empty() ? first_words(exchange) : proposal.hypothesis;
  exchange.note = proposal.note;
  exchange.is_open = false;
}

void cut_short(Exchange& exchange, const std::string& why, Status status) {
  exchange.is_open = false;
  std::vector<Turn>& turns = exchange.conversation.turns;
  if (!turns.empty()) turns.back().remark = fmt::format("The conversation ends here: {}.", why);
  if (exchange.working_copy) {
    exchange.hypothesis =
        trim(fmt::format("Judged as it stood, since {}. {}", why, first_words(exchange)));
  } else {
    exchange.failure = status;
    exchange.detail = why;
  }
}

}  // namespace autokernel
