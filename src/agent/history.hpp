#pragma once

#include <string>

#include "autokernel/store/archive.hpp"

// What a prompt recalls of earlier experiments. Each part keeps within `limit_bytes`.
namespace autokernel {

struct History {
  std::string older;   ///< A short line each: the kept ones, and dead ends that no digest covers.
  std::string recent;  ///< With reasons and figures.
};

/// Half of the room is for the recent experiments.
History recall_history(const Run& run, std::size_t limit_bytes);

std::string recall_notes(const Run& run, std::size_t limit_bytes);

/// What earlier runs have left to this one, as a fenced block. They share the room evenly.
std::string recall_lessons(const Run& run, std::size_t limit_bytes);

struct Undigested {
  std::string entries;
  int through = 0;  ///< The last experiment among them.
};

/// The oldest experiments that the digest does not cover, with their notes.
Undigested recall_undigested(const Run& run, std::size_t limit_bytes);

/// The kernels other than the best that are the fastest at some size, and the new designs that were
/// not kept.
std::string recall_archive(const Run& run, const std::vector<ArchivedKernel>& archive,
                           std::size_t limit_bytes);

/// Such as "prefill_2048 1.020x, decode_2048 0.990x"; empty if the archive lacks the experiment.
std::string speedups_over_best(const Run& run, const std::vector<ArchivedKernel>& archive, int id);

}  // namespace autokernel
