#pragma once

#include <functional>
#include <string>
#include <utility>

namespace autokernel {

enum class Culprit { candidate, rival, compiler, machine, link };

/// What a worker is about to do. It says so first, so that even its death has a culprit.
struct Stage {
  Stage(const char* words = "") : words(words) {}
  Stage(std::string words, Culprit culprit = Culprit::candidate)
      : words(std::move(words)), culprit(culprit) {}

  std::string words;                     ///< Such as "checking prefill_2048".
  Culprit culprit = Culprit::candidate;  ///< Of a failure in this stage.
};

using StageReport = std::function<void(const Stage&)>;

}  // namespace autokernel
