#include "autokernel/lab/retraction.hpp"

#include <fmt/format.h>

#include <random>

#include "autokernel/store/experiment.hpp"

namespace autokernel {
namespace {

std::vector<std::string> failing_cases(const fs::path& run_folder, const Machine& machine) {
  std::vector<std::string> cases;
  for (const Retraction& retraction : read_retractions(run_folder)) {
    // A GPU's sizes are too large for the CPU device.
    if (retraction.verdict.failing_case.empty() || (machine.is_cpu && !retraction.machine.is_cpu))
      continue;
    cases.push_back(retraction.verdict.failing_case);
  }
  return cases;
}

bool may_be_the_machines_fault(const Verdict& verdict) {
  return verdict.outcome == Outcome::crashed || verdict.outcome == Outcome::timeout;
}

}  // namespace

void recall_failures(Judge& judge, const fs::path& run_folder) {
  judge.always_check(failing_cases(run_folder, judge.machine()));
}

bool retract_if_wrong(const fs::path& run_folder, const std::string& card, Judge& judge,
                      const SourceTree& kernel, Verdict verdict) {
  const bool is_own_card = judge.machine().name == card;
  if (is_own_card && may_be_the_machines_fault(verdict)) {
    std::vector<std::string> cases = failing_cases(run_folder, judge.machine());
    if (!verdict.failing_case.empty()) cases.push_back(verdict.failing_case);
    judge.always_check(cases);
    verdict = judge.bench(kernel, random_seed(), false);
  }
  // A kernel that was never built says more about the toolkit.
  const bool has_misbehaved = !verdict.code_hash.empty() && (may_be_the_machines_fault(verdict) ||
                                                             verdict.outcome == Outcome::violation);
  const bool is_wrong = verdict.outcome == Outcome::incorrect || (is_own_card && has_misbehaved);
  if (is_wrong)
    write_retraction(run_folder, {hash_tree(kernel), utc_now(), judge.machine(), verdict});
  recall_failures(judge, run_folder);
  return is_wrong;
}

bool retract_failed_rival(const fs::path& run_folder, const std::string& card, Judge& judge,
                          const SourceTree& rival, const RivalFailure& failure, bool is_proof) {
  Verdict verdict = judge.bench(rival, random_seed(), false);
  if (verdict.outcome == Outcome::passed && is_proof &&
      failure.verdict.outcome == Outcome::incorrect) {
    verdict = {.outcome = Outcome::incorrect,
               .reason = fmt::format("While it was timed, {}", failure.what()),
               .code_hash = verdict.code_hash};
  }
  return retract_if_wrong(run_folder, card, judge, rival, verdict);
}

std::uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace autokernel
