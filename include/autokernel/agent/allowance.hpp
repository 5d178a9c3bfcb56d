#pragma once

#include <optional>
#include <string>

#include "autokernel/store/journal.hpp"

namespace autokernel {

/// What one experiment may use, its repairs included.
struct Allowance {
  /// Each call may take the card for seconds, and adds to every later prompt.
  static constexpr std::size_t kCallsPerReply = 16;

  int turns = 30;  ///< Replies, if the model has tools. 0 gives it none.
  double usd = 5;  ///< No request starts once this is spent.

  /// Which of the two the experiment has used up, as a clause; unset if neither.
  std::optional<std::string> used_up(const Journal& journal) const;

  /// For the end of a prompt.
  std::string announcement(const Journal& journal, bool knows_cost) const;

  /// For the answer to the latest turn, which cost `turn_usd`. Empty unless the end is near.
  std::string warning(const Journal& journal, double turn_usd) const;
};

}  // namespace autokernel
