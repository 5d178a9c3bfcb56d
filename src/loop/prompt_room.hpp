#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <limits>
#include <utility>

#include "autokernel/loop/prompt.hpp"

namespace autokernel {

/// Learns how long a prompt the server takes.
class PromptRoom {
 public:
  struct Fit {
    std::size_t bytes = 0;
    bool is_shortest = false;
  };

  /// The fullest prompt that fits, or else the shortest.
  std::pair<Prompt, Fit> fit(const std::function<Prompt(int brevity)>& write) const {
    for (int brevity = 0;; ++brevity) {
      Prompt prompt = write(brevity);
      const Fit fit{prompt.bytes(), brevity == kMostBrevity};
      if (fit.is_shortest || fit.bytes <= std::min(known_bytes_, suspected_bytes_)) {
        return {std::move(prompt), fit};
      }
    }
  }

  /// Returns whether the server has shown that this prompt was too long.
  bool learn(const Reply& reply, std::size_t sent_bytes) {
    const std::size_t shorter = sent_bytes * 9 / 10;
    if (reply.kind == Reply::Kind::rejected) {
      // The cause may be the length in other words, or may pass, so this is forgotten in time.
      suspected_bytes_ = shorter;
      replies_until_cleared_ = 5;
    } else if (reply.kind == Reply::Kind::complete && --replies_until_cleared_ <= 0) {
      suspected_bytes_ = kAnyLength;
    }
    if (reply.kind != Reply::Kind::prompt_too_long && !reply.fitting_prompt_bytes) return false;
    known_bytes_ = std::min(known_bytes_, reply.fitting_prompt_bytes.value_or(shorter));
    return true;
  }

 private:
  static constexpr std::size_t kAnyLength = std::numeric_limits<std::size_t>::max();
  std::size_t known_bytes_ = kAnyLength;
  std::size_t suspected_bytes_ = kAnyLength;
  int replies_until_cleared_ = 0;
};

}  // namespace autokernel
