#include "cut_watch.hpp"

#include <bit>

namespace autokernel::model {

// Our prompts take 3 to 4 bytes a token, and a context length is mostly a power of two.
std::optional<std::size_t> CutWatch::fitting_bytes(const Prompt& prompt, std::size_t counted) {
  // A chat template may drop earlier thinking, which may stand in a turn's text.
  std::size_t bytes = prompt.bytes();
  for (const Turn& turn : prompt.turns) bytes -= turn.text.size();
  const std::size_t earlier = bytes_by_count_.try_emplace(counted, bytes).first->second;
  const auto [most_counted, bytes_of_most] = *bytes_by_count_.rbegin();
  // No cut leaves so little of a context. Such a count leaves out what was cached.
  if (!prompt.turns.empty() && 3 * counted < most_counted) return std::nullopt;

  const std::size_t power = std::bit_floor(counted + 8);
  const bool is_round = power >= 512 && counted <= power + 8;
  const bool is_stuck = bytes > earlier + 256 || earlier > bytes + 256;
  if (is_round && is_stuck && power >= 2048) return counted * 3;
  if (is_round) return bytes * 10 > counted * 41 ? std::optional(counted * 7 / 2) : std::nullopt;
  // Less than any context holds is a faulty count.
  if (counted < 1500) return std::nullopt;
  // A conversation loses whole messages, the task first, so that a longer one counts less.
  const bool has_lost_messages = !prompt.turns.empty() && bytes > bytes_of_most &&
                                 counted < most_counted && bytes > counted * 5;
  if (has_lost_messages) return most_counted * 7 / 2;
  return bytes > counted * 8 ? std::optional(counted * 7 / 2) : std::nullopt;
}

}  // namespace autokernel::model
