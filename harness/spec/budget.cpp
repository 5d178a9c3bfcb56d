#include <fmt/format.h>

#include "autokernel/spec/target.hpp"

namespace autokernel {

std::string describe_budget(const AccuracyBudget& budget, std::optional<double> used) {
  std::string text = fmt::format("rtol={:g}, atol={:g}", budget.rtol, budget.atol);
  if (!used) return text;
  return fmt::format("{}, of which the kernel's worst value used {:.3g}%", text, *used * 100);
}

}  // namespace autokernel
