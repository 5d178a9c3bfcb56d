#pragma once

#include <string>
#include <vector>

#include "autokernel/support/files.hpp"
#include "autokernel/support/source_tree.hpp"

// A compiler reads any path that a source names and quotes it in its log, which a model then sees.
// Two independent fences keep a host's files out of that log.
namespace autokernel {

/// Throws Rejection unless every directive is an ordinary one and every include names a plain
/// relative path. It is all the protection there is on a system without Landlock.
void check_directives(const SourceTree& kernel);

bool has_landlock();

/// From now on this process can open nothing outside `folders`, and only to read. Does nothing
/// without Landlock.
void confine_to_reading(const std::vector<fs::path>& folders);

/// The same for a compiler that is a program: this process and its children can read and run what
/// is in `programs`, which need not exist, and write only in `scratch`.
void confine_to_running(const std::vector<fs::path>& programs, const fs::path& scratch);

}  // namespace autokernel
