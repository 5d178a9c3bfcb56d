#pragma once

#include <string>
#include <vector>

#include "autokernel/store/figures.hpp"

// The wording that several commands share.
namespace autokernel {

/// The column names for describe_row.
std::string row_heading();

/// An experiment in one line, and a second for the reason if it failed.
std::string describe_row(const Experiment& experiment);

/// A table of the sizes that were timed.
std::string describe_timings(const std::vector<SizeTiming>& sizes,
                             const std::string& rival = "parent");

/// The reason, the compiler's log where it explains a failure, and each timed run.
std::string describe_verdict(const Verdict& verdict);

/// describe_verdict where the harness saw a kernel, else the reason.
std::string describe_outcome(const Experiment& experiment);

/// The count of each status, the best experiment, its gain and the spend.
std::string describe_progress(const Run& run);

/// Quoted for a POSIX shell, where that is needed.
std::string shell_word(const std::string& word);

/// A line for each experiment that has proved wrong, and one more if no kernel is left.
std::string describe_retractions(const Run& run);

}  // namespace autokernel
