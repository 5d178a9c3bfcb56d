#pragma once

#include <set>
#include <span>
#include <string>

#include "autokernel/store/run.hpp"

namespace autokernel {

/// The experiment's kernel, from base/ and the stored diffs, with each step's hash verified.
/// Throws Error if the experiment has no kernel or a file was changed.
SourceTree rebuild_kernel(const Run& run, int id);

/// The code hashes that make a candidate a duplicate.
std::set<std::string> judged_code(std::span<const Experiment> experiments);

}  // namespace autokernel
