// Reasons give shares and never counts, which could give a hidden size away.
#include "findings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "autokernel/core/rejection.hpp"
#include "autokernel/support/error.hpp"

namespace autokernel {
namespace {

const char* where_rows_are_wrong(const ak::Findings& findings) {
  constexpr int kQuarter = 250;
  const bool starts_late = findings.first_wrong_from_end < kQuarter;
  const bool ends_early = findings.last_wrong < kQuarter;
  if (starts_late) return "Only the last rows are wrong";
  if (ends_early) return "Only the first rows are wrong";
  if (findings.rows_wrong == findings.rows_checked) return "Every row is wrong";
  return findings.rows_wrong * 20 < findings.rows_checked ? "A few rows are wrong"
                                                          : "Many rows are wrong";
}

double worst_error_of(const ak::Findings& findings, std::size_t family) {
  return std::bit_cast<float>(findings.worst_error_bits[family]);
}

std::string describe_share(double share, const std::string& family, const ak::Findings& findings,
                           const Target& target) {
  constexpr double kMeaninglessShare = 1e6;
  std::vector<std::string> names;
  for (std::size_t i = 0; i < target.tensors.size(); ++i) {
    if ((findings.wrong_tensors >> i & 1) != 0) names.push_back(target.tensors[i].name);
  }
  return fmt::format("{} in {} with {}",
                     share > kMeaninglessShare
                         ? "wrong values"
                         : fmt::format("{:.3g} times the allowed error", share),
                     fmt::join(names, " and "), family);
}

Rejection wrong_rows(const ak::Findings& findings, const Target& target) {
  std::vector<std::string> failures;
  std::vector<std::string> ids;
  for (std::size_t i = 0; i < target.families.size(); ++i) {
    const double error = worst_error_of(findings, i);
    const InputFamily& family = target.families[i];
    if (error <= static_cast<float>(family.tolerance)) continue;
    ids.push_back(family.id);
    if (target.is_python() && !std::isinf(error)) {
      failures.push_back(describe_share(error, family.name, findings, target));
      continue;
    }
    failures.push_back(std::isinf(error)
                           ? fmt::format("NaN or overflow with {}", family.name)
                           : fmt::format("{:.3g}% error with {} (limit {:g}%)", error * 100,
                                         family.name, family.tolerance * 100));
  }
  Rejection rejection(Outcome::incorrect, "{}: {}.", where_rows_are_wrong(findings),
                      fmt::join(failures, "; "));
  rejection.failed_families = ids;
  return rejection;
}

}  // namespace

void require_clean_memory(const ak::Findings& findings) {
  if (findings.written_early > 0) {
    throw Rejection(Outcome::violation,
                    "The kernel wrote before it had waited for the call before it. In a dependent "
                    "launch, call ptx::griddepcontrol_wait() before any write.");
  }
  if (findings.disturbed > 0) {
    throw Rejection(Outcome::incorrect,
                    "The kernel changed a part of an in-place tensor that must stay as it was.");
  }
  if (findings.overwritten > 0) {
    throw Rejection(Outcome::violation,
                    "The kernel wrote just outside an output, scratch or the counters. Check its "
                    "bounds and scratch_bytes.");
  }
  if (findings.dirty_counters > 0) {
    throw Rejection(Outcome::violation, "The kernel left counters that are not zero. Reset them.");
  }
}

double judge_findings(const ak::Findings& findings, const Target& target) {
  require_clean_memory(findings);
  if (findings.unwritten > 0) {
    throw Rejection(Outcome::incorrect, "Part of the output was never written.");
  }
  if (findings.rows_wrong > 0) throw wrong_rows(findings, target);
  if (findings.not_finite > 0) {
    throw Rejection(Outcome::incorrect, "A few output values are NaN or infinite.");
  }
  if (findings.unrepeatable > 0) {
    throw Rejection(
        Outcome::incorrect,
        "Two calls on equal inputs gave different outputs. Look for a race or a read of "
        "memory that nothing wrote.");
  }
  if (findings.rows_checked == 0) {
    throw Error("the target {} compared no row. Mend its compare_outputs.", target.name);
  }
  double worst = 0;
  for (std::size_t i = 0; i < target.families.size(); ++i) {
    worst = std::max(worst, worst_error_of(findings, i));
  }
  return worst;
}

}  // namespace autokernel
