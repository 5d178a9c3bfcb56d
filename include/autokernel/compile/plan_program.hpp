#pragma once

#include <string_view>

#include "autokernel/kernel/plan_machine.hpp"

// A kernel's plan as a program that the host can run without trusting it.
namespace autokernel {

/// From the PTX of a kernel's build. Throws Rejection if the plan uses more than arithmetic on its
/// arguments, its locals and constant tables.
ak::PlanProgram read_plan_program(std::string_view ptx);

/// Throws Rejection if the plan traps, leaves its memory or does not end.
ak::Plan evaluate_plan(const ak::PlanProgram& program, const ak::Gpu& gpu,
                       std::string_view problem_bytes);

}  // namespace autokernel
