#include "autokernel/core/rejection.hpp"
#include "autokernel/lab/lab.hpp"
#include "autokernel/measure/timeline.hpp"

namespace autokernel {
namespace {

/// Whoever asks is waiting, and can ask again.
constexpr int kStudyTries = 2;

}  // namespace

Inspection Lab::inspect(const SourceTree& kernel, bool disassembles) {
  Inspection inspection;
  while_compiling([&] { inspection = pool_.inspect(kernel, disassembles); });
  return inspection;
}

Study Lab::study(const Question& question) try {
  // Built before the turn, so that no card waits for a compiler.
  const SourceTree second = question.kind == Question::Kind::timeline
                                ? with_recorded_marks(question.kernel).source
                                : question.rival.value_or(best_kernel_);
  Study study;
  while_compiling([&] {
    study.verdict = pool_.compile(question.kernel, second.empty() ? question.kernel : second, {});
  });
  if (study.verdict.outcome != Outcome::passed) return study;

  const Finally turn = take_turn();
  const auto observe = [&](Judge& judge) {
    try {
      study = judge.study(question, random_seed());
    } catch (const RivalFailure& failure) {
      // Only a verdict may retract it, and the worker is not to blame.
      study = {{.outcome = failure.verdict.outcome, .reason = failure.what()}};
    }
  };
  ask(observe, kStudyTries);
  return study;
} catch (const Rejection& rejection) {
  return {{.outcome = rejection.outcome(), .reason = rejection.what()}};
}

Profile Lab::count_with_nsight(const SourceTree& kernel, const std::vector<std::string>& sizes) {
  const Finally turn = take_turn();
  Profile profile;
  ask([&](Judge& judge) { profile = judge.profile(kernel, sizes); }, 1);
  return profile;
}

}  // namespace autokernel
