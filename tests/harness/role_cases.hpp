#pragma once

#include "autokernel/spec/scored_shapes.hpp"
#include "harness/target_cases.hpp"

// A target with every type and role, for the CPU's suite and the GPU's.
namespace autokernel {

inline Target every_role(const Parameters& parameters = {}) {
  return load_target(source_folder() / "tests/harness/data/every-role", parameters);
}

/// In the order of the target's ak::Fault.
inline void expect_each_role_fault_to_be_refused(DeviceId device, bool can_overlap) {
  constexpr std::size_t kFirstOfOverlap = 10;
  const std::vector<std::string> reasons = {
      "never written",
      "never written",
      "NaN or infinite",
      "never written",
      "in-place tensor that must stay as it was",
      "error with normal values",
      "NaN or overflow",
      "with other scalars",
      "NaN or overflow",
      "read-only|outside",
      "delivered late",
      "delivered late",
      "delivered late",
      "wrote before it had waited",
      "wrong|never written",
  };
  // A card shows the last only if it happens to start the second launch early enough.
  const std::size_t count =
      can_overlap ? reasons.size() - (device.is_cpu() ? 0 : 1) : kFirstOfOverlap;
  for (std::size_t i = 0; i < count; ++i) {
    Target target = every_role();
    set_shapes(target, {fmt::format("rows=9,fault={}", i + 1)});
    const Verdict verdict =
        make_judge(target, {.device = device})->check(target.kernels.at("naive"), kSeed);
    EXPECT_NE(verdict.outcome, Outcome::passed) << "fault " << i + 1;
    EXPECT_THAT(verdict.reason, testing::ContainsRegex(reasons[i])) << "fault " << i + 1;
  }
}

}  // namespace autokernel
