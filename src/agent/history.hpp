#pragma once

#include <string>

#include "autokernel/store/run.hpp"

// What a prompt recalls of earlier experiments. Each part keeps within `limit_bytes`.
namespace autokernel {

struct History {
  std::string older;   ///< A short line each: the kept ones, and dead ends that no digest covers.
  std::string recent;  ///< With reasons and figures.
};

/// Half of the room is for the recent experiments.
History recall_history(const Run& run, std::size_t limit_bytes);

std::string recall_notes(const Run& run, std::size_t limit_bytes);

struct Undigested {
  std::string entries;
  int through = 0;  ///< The last experiment among them.
};

/// The oldest experiments that the digest does not cover, with their notes.
Undigested recall_undigested(const Run& run, std::size_t limit_bytes);

/// Such as "prefill_2048 1.020x, decode_2048 0.990x"; empty if it was not timed.
std::string size_speedups(const Experiment& experiment);

}  // namespace autokernel
