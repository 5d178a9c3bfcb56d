#pragma once

#include <string>
#include <vector>

#include "autokernel/store/run.hpp"

// The wording that several commands share.
namespace autokernel {

std::string describe_duration(double seconds);
std::string describe_machine(const Machine& machine);
std::string describe_target(const std::string& name, const Parameters& parameters);

/// Such as "3 experiments".
std::string describe_count(std::size_t count, const std::string& noun);

/// Empty if nothing was reported.
std::string describe_usage(const Usage& usage);

/// The column names for describe_row.
std::string row_heading();

/// An experiment in one line, and a second for the reason if it failed.
std::string describe_row(const Experiment& experiment);

/// A table of the sizes that were timed.
std::string describe_timings(const std::vector<SizeTiming>& sizes);

/// The reason, the compiler's log where it explains a failure, and each timed run.
std::string describe_verdict(const Verdict& verdict);

/// The count of each status, the best experiment and the spend.
std::string describe_progress(const Run& run);

/// Quoted for a POSIX shell, where that is needed.
std::string shell_word(const std::string& word);

}  // namespace autokernel
