#include "search_fixture.hpp"

namespace autokernel {
namespace {

/// Finds a kernel that holds HIDDEN wrong only once it has drawn that case, or is told to check it.
class UnluckyJudge : public FakeJudge {
 public:
  bool draws_the_case = false;
  bool fails_a_timed_parent = false;
  Outcome failure = Outcome::incorrect;
  std::vector<std::string> cases;

  void always_check(const std::vector<std::string>& failing) override { cases = failing; }

  Verdict check(const SourceTree& kernel, std::uint64_t seed) override {
    Verdict verdict = FakeJudge::check(kernel, seed);
    if (!is_flawed(kernel) || (!draws_the_case && cases.empty())) return verdict;
    draws_the_case = false;
    verdict.outcome = failure;
    verdict.reason = "Wrong at a hidden size.";
    verdict.failing_case = "width 8192";
    return verdict;
  }

  Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t seed,
                  const std::set<std::string>& judged_code) override {
    if (is_flawed(parent) && fails_a_timed_parent)
      throw RivalFailure({.outcome = Outcome::incorrect, .reason = "A race."});
    return FakeJudge::compare(candidate, parent, seed, judged_code);
  }

 private:
  static bool is_flawed(const SourceTree& kernel) {
    return kernel.at("kernel.cu").find("HIDDEN") != std::string::npos;
  }
};

class WrongBest : public Search {
 protected:
  Verdict reopen(const std::string& first_line = kStart) {
    lab_.reset();
    writer_.emplace(folder_.path());
    lab_.emplace(*writer_, std::vector<Worker>{{&unlucky_}}, target_, Observer{}, Seconds(0));
    return writer_->has_started() ? lab_->resume() : lab_->start(kernel_with(first_line), "toy");
  }

  Status judge(const std::string& line) { return submit_line(*lab_, line); }

  /// Experiment 1 is sound, 2 brings the flaw in, and 3 inherits it.
  void keep_a_flaw() {
    reopen();
    for (const char* line : {"us = 80;", "us = 50; HIDDEN", "us = 40; HIDDEN"}) judge(line);
  }

  void expect_back_at_the_sound_kernel() {
    EXPECT_TRUE(lab_->has_lost_its_best());
    EXPECT_THAT(statuses(), ElementsAre(kept, retracted, retracted, baseline));
    EXPECT_EQ(read_kernel_folder(folder_.path() / "best"), kernel_with("us = 80;"));
    EXPECT_THAT(file("results.tsv"), HasSubstr("\tretracted\t"));
    EXPECT_NEAR(lab_->run().best().score.value(), 1.25, 1e-9);
  }

  UnluckyJudge unlucky_;
};

TEST_F(WrongBest, AtTheClosingMeasurementGivesWayToItsLastSoundAncestor) {
  keep_a_flaw();
  unlucky_.draws_the_case = true;
  EXPECT_EQ(lab_->measure_gain(), std::nullopt);
  expect_back_at_the_sound_kernel();
  EXPECT_EQ(read_run(folder_.path())->gain.value().run.speedup, 1.25);

  // Another process checks the case too, and only the folder tells it to.
  unlucky_.cases.clear();
  reopen();
  EXPECT_FALSE(lab_->has_lost_its_best());
  EXPECT_EQ(judge("us = 10; HIDDEN"), incorrect);
  const Prompt prompt = experiment_prompt({lab_->run(), target_, lab_->best_kernel()}, {});
  EXPECT_THAT(prompt.joined(), AllOf(HasSubstr("3, retracted"), Not(HasSubstr("width 8192"))));
}

TEST_F(WrongBest, IsFoundOnAChangedHarness) {
  keep_a_flaw();
  unlucky_.card.harness_hash = "two";
  unlucky_.draws_the_case = true;
  EXPECT_EQ(reopen().outcome, Outcome::passed);
  expect_back_at_the_sound_kernel();
}

TEST_F(WrongBest, ThatOnlyDoesNotFitAnotherCardStays) {
  keep_a_flaw();
  unlucky_.card.name = "Card B";
  unlucky_.draws_the_case = true;
  unlucky_.failure = Outcome::violation;
  EXPECT_EQ(reopen().outcome, Outcome::violation);
  EXPECT_THAT(statuses(), ElementsAre(kept, kept, kept));
}

TEST_F(WrongBest, ThatCrashesOnTheSameCaseAgainIsRetracted) {
  keep_a_flaw();
  unlucky_.draws_the_case = true;
  unlucky_.failure = Outcome::crashed;
  lab_->measure_gain();
  expect_back_at_the_sound_kernel();
}

TEST_F(WrongBest, ThatFailsWhileTimedLeavesTheNightToGoOnFromItsParent) {
  reopen("us = 100;\n\n\n// Second.\nus = 10;");
  model_.add(reply_changing(kStart, "us = 50; HIDDEN"));
  model_.add(reply_changing("us = 10;", "us = 5;"));
  unlucky_.fails_a_timed_parent = true;
  search_with_model(*lab_, {model_, "fake"}, {});
  EXPECT_TRUE(lab_->has_lost_its_best());
  EXPECT_THAT(statuses(), ElementsAre(retracted, baseline, kept));
  EXPECT_EQ(lab_->best_kernel(), kernel_with("us = 100;\n\n\n// Second.\nus = 5;"));

  // No case shows this fault, so the kernel is known by its text.
  EXPECT_EQ(judge("us = 50; HIDDEN\n\n\n// Second.\nus = 10;"), incorrect);
}

TEST_F(WrongBest, IsHeededWhenAnotherProcessFindsAnAncestorWrong) {
  keep_a_flaw();
  write_retraction(folder_.path(),
                   {.source_hash = experiment(2).source_hash,
                    .verdict = {.outcome = Outcome::incorrect, .failing_case = "width 8192"}});
  judge_queued_candidates(*lab_);
  expect_back_at_the_sound_kernel();
}

TEST_F(WrongBest, LeavesNoneIfTheStartingKernelIsWrongToo) {
  reopen("us = 100; HIDDEN");
  judge("us = 50; HIDDEN");
  unlucky_.draws_the_case = true;
  EXPECT_THROW(lab_->measure_gain(), Error);
  EXPECT_TRUE(read_run(folder_.path())->best().is_retracted);
  EXPECT_FALSE(fs::exists(folder_.path() / "best/kernel.cu"));
  EXPECT_EQ(reopen().outcome, Outcome::incorrect);
}

TEST_F(WrongBest, IsNotAssumedWhereOnlyTheStartingKernelIsWrong) {
  reopen("us = 100; HIDDEN");
  judge("us = 50;");
  unlucky_.fails_a_timed_parent = true;
  EXPECT_THAT(lab_->measure_gain().value(), HasSubstr("starting kernel has proved wrong"));
  EXPECT_FALSE(lab_->has_lost_its_best());
  EXPECT_EQ(read_kernel_folder(folder_.path() / "best"), kernel_with("us = 50;"));
}

}  // namespace
}  // namespace autokernel
