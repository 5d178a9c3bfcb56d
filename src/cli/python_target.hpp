#pragma once

#include "autokernel/store/run.hpp"
#include "commands.hpp"

// A Python target's code runs with the user's rights. So Target::python is set only for code that
// the user has named in --target, now or earlier on this machine, or with --allow-host-code.
namespace autokernel {

/// --python, or else the usual one.
std::string named_python(const Arguments& arguments);

/// Runs the file that --target names, on the first worker's machine, and makes a target of it.
Target import_python_target(const Arguments& arguments);

/// For a target that the user has named. Later commands on its runs then need neither --python nor
/// consent.
void choose_python(const Arguments& arguments, Target& target);

/// For a run's copy of its target. Refuses a --tolerance that differs from it. On another machine,
/// this runs the file that --target names, to see that the copy is made of nothing else.
void recall_python(const Arguments& arguments, const Run& run, Target& target);

}  // namespace autokernel
