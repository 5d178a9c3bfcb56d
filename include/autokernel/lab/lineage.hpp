#pragma once

#include <set>
#include <span>
#include <string>

#include "autokernel/store/journal.hpp"
#include "autokernel/store/run.hpp"

namespace autokernel {

/// The experiment's kernel, from base/ and the stored diffs, with each step's hash verified.
/// Empty for a blank baseline. Throws Error if the experiment has no kernel or a file was changed.
SourceTree rebuild_kernel(const Run& run, int id);

/// The start of an experiment that edits this one's kernel. A kernel that was not kept gets what
/// has been kept since, unless that conflicts with it. Throws as rebuild_kernel does.
Journal branch_from(const Run& run, int id);

/// The code hashes that make a candidate a duplicate.
std::set<std::string> judged_code(std::span<const Experiment> experiments);

}  // namespace autokernel
