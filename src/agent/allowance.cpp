#include "autokernel/agent/allowance.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace autokernel {
namespace {

/// One to mend what the last results show, one to submit, and one for a repair.
constexpr int kWarnedTurns = 3;

int turns_used(const Journal& journal) {
  std::size_t turns = 0;
  for (const Exchange& exchange : journal.exchanges) {
    turns += std::max<std::size_t>(exchange.conversation.turns.size(), exchange.is_open ? 0 : 1);
  }
  return static_cast<int>(turns);
}

double usd_used(const Journal& journal) {
  return journal.draft.usage.cost_usd.value_or(0);
}

}  // namespace

std::optional<std::string> Allowance::used_up(const Journal& journal) const {
  if (turns > 0 && turns_used(journal) >= turns) return "the experiment's turns ran out (--turns)";
  if (usd_used(journal) > 0 && usd_used(journal) >= usd) {
    return "the experiment's dollars ran out (--experiment-usd)";
  }
  return std::nullopt;
}

std::string Allowance::announcement(const Journal& journal, bool knows_cost) const {
  return fmt::format(
      "\nReplies left for this experiment: {}{}. A reply holds at most {} calls. You are warned "
      "before the end, and at the end the working copy is judged as it stands.\n",
      turns - turns_used(journal),
      knows_cost ? fmt::format(", within ${:.2f} of tokens", usd - usd_used(journal)) : "",
      kCallsPerReply);
}

std::string Allowance::warning(const Journal& journal, double turn_usd) const {
  if (turn_usd > 0 && usd - usd_used(journal) < std::max(usd / 5, 1.5 * turn_usd)) {
    return "This experiment's money is nearly spent.";
  }
  const int left = turns - turns_used(journal);
  return left <= kWarnedTurns ? fmt::format("Replies left for this experiment: {}.", left) : "";
}

}  // namespace autokernel
