#pragma once

#include <optional>
#include <string>
#include <vector>

#include "autokernel/store/run.hpp"

// What a run's records say of all its correct kernels, and of how much is left to gain.
namespace autokernel {

struct ArchivedKernel {
  struct Size {
    /// As it was timed, or as its parent was where they run the same code.
    std::optional<double> us;
    /// Over the best kernel. It is a product of paired timings, so a card's drift is not in it.
    double speedup = 1;
  };

  int id = 0;
  std::vector<Size> sizes;  ///< As RunInfo::sizes.
  double speedup = 1;       ///< Its score over the best kernel's.
};

/// The correct kernels that were timed on the run's present model of card, the best one included,
/// by rising id. One that stems from a retracted kernel is left out.
std::vector<ArchivedKernel> archive_of(const Run& run);

/// The content of archive.tsv.
std::string archive_table(const Run& run);

/// The share of the call's time that the card's measured limits and the cost of a launch leave to
/// be saved. Unset where the limits were not measured.
std::optional<double> spare_share(const SizeTiming& timing);

/// Stands in for spare_share where a choice must be made without it.
inline constexpr double kGuessedSpareShare = 0.5;

/// The most that the score can still be multiplied by. Unset as spare_share is.
std::optional<double> headroom_of(const Run& run);

/// Whether so little headroom is left that further spending is unlikely to pay.
bool is_near_limit(std::optional<double> headroom);

/// In a line; empty if it is unknown.
std::string describe_headroom(std::optional<double> headroom);

}  // namespace autokernel
