#pragma once

#include "workload.hpp"

// One trial as a line of JSON, so that what one kernel failed can be put to every later one.
namespace autokernel {

struct FailingCase {
  Case size;  ///< Without its label and description.
  Trial trial;
};

std::string write_failing_case(const Case& size, const Trial& trial, const Target& target);

/// Unset unless the line is a trial that this target allows: a run folder may hold anything.
std::optional<FailingCase> read_failing_case(const std::string& line, const Target& target);

}  // namespace autokernel
