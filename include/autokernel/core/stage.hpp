#pragma once

#include <functional>
#include <string>
#include <utility>

namespace autokernel {

/// What a worker is about to do. It says so first, so that even its death has a culprit.
struct Stage {
  /// Whose code runs, and so whose failure it would be.
  enum class Actor { machine, compiler, candidate, rival };

  Stage(const char* words = "") : words(words) {}
  Stage(std::string words, Actor actor = Actor::candidate)
      : words(std::move(words)), actor(actor) {}

  std::string words;  ///< Such as "checking prefill_2048".
  Actor actor = Actor::candidate;
};

using StageReport = std::function<void(const Stage&)>;

}  // namespace autokernel
