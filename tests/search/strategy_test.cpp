#include "search_fixture.hpp"

namespace autokernel {
namespace {

std::string knob_line(int value) {
  return fmt::format("constexpr int tile_us = {};  // knob: 200 150 120 90 70 80 60", value);
}

TEST_F(Search, TunesANewKnobBeforeGivingTheChangeUp) {
  model_.add(reply_changing(kStart, knob_line(120)));
  model_.add(reply_changing("// A toy.", "// A toy, with the same knob."));
  search();

  EXPECT_THAT(statuses(), ElementsAre(not_faster, kept, not_faster));
  EXPECT_EQ(experiment(2).hypothesis, "Experiment 1 with tile_us from 120 to 70.");
  EXPECT_EQ(experiment(2).parent, 0);
  EXPECT_EQ(lab_->best_kernel(), kernel_with(knob_line(70)));
  // The baseline, three experiments and the trials of 90, 70 and 80.
  EXPECT_EQ(judge_.seeds.size(), 7);
}

TEST_F(Search, TuningWalksBackWhereForwardLosesAndPassesOverEachKnobOnce) {
  const std::string knobs =
      "constexpr int a_us = {};  // knob: 20 30 40 50 10\n{}// Between.\n{}constexpr int b_us = "
      "{};  // knob: 70 60";
  model_.add("@@\n-" + kStart + "\n+" + fmt::format(fmt::runtime(knobs), 40, "+", "+", 70));
  search();
  EXPECT_EQ(experiment(2).hypothesis, "Experiment 1 with a_us from 40 to 20, b_us from 70 to 60.");
  // The baseline, two experiments and the trials of 50, 30, 20 and 60.
  EXPECT_EQ(judge_.seeds.size(), 7);
}

TEST_F(Search, TuningKeepsToItsLimits) {
  model_.add(reply_changing(kStart, knob_line(200)));
  search({.tune = 0});
  model_.add(reply_changing(kStart, knob_line(150)));
  search({.experiments = 1});
  model_.add(reply_changing(kStart, knob_line(120)));
  search({.tune = 1});
  EXPECT_THAT(statuses(), ElementsAre(not_faster, not_faster, not_faster, kept));
  EXPECT_EQ(lab_->best_kernel(), kernel_with(knob_line(90)));
}

/// A reply that rewrites the whole kernel, with many lines of its own.
std::string new_design(int us) {
  std::string text;
  for (int line = 0; line < 40; ++line) text += fmt::format("int part_{}_{};\n", us, line);
  return fmt::format("Hypothesis: Anew.\n\nkernel.cu\n```cuda\n// A toy.\nus = {};\n{}```\n", us,
                     text);
}

TEST_F(Search, ASlowerDesignIsPursuedFromItsFastestKernelUntilItWins) {
  model_.add(new_design(150));
  model_.add(reply_changing("us = 150;", "us = 120;"));
  model_.add(reply_changing("us = 120;", "us = 130;"));
  search();
  EXPECT_EQ(read_kernel_folder(folder_.path() / "best"), kernel_with(kStart));

  model_.add(reply_changing("us = 120;", "us = 50;"));
  model_.add(reply_changing("us = 50;", "us = 40;"));
  search();
  EXPECT_THAT(statuses(), ElementsAre(not_faster, not_faster, not_faster, kept, kept));
  EXPECT_THAT(model_.prompts[3].user, AllOf(HasSubstr("side branch"), HasSubstr("toy.\nus = 120;"),
                                            HasSubstr("only 0.833x"), HasSubstr("included: 2")));
  EXPECT_EQ(experiment(1).move, Move::fresh);
  EXPECT_EQ(experiment(4).branch, 1);
  EXPECT_EQ(experiment(4).base, 2);
  EXPECT_EQ(experiment(4).score, 2);
  EXPECT_THAT(file("experiments/0004/change.diff"), HasSubstr("-us = 100;\n+us = 50;"));
  EXPECT_FALSE(experiment(5).branch);
}

TEST_F(Search, ASideBranchEndsWhenItsStepsAreUsedOrTheModelGivesUp) {
  model_.add(new_design(900));
  model_.add(new_design(150));
  model_.add("Note: No way.");
  model_.add(new_design(160));
  for (int step = 1; step <= 3; ++step)
    model_.add(reply_changing("us = 160;", fmt::format("us = 17{};", step)));
  model_.add(reply_changing(kStart, "us = 50;"));
  search();
  EXPECT_THAT(statuses(), ElementsAre(not_faster, not_faster, bad_edit, not_faster, not_faster,
                                      not_faster, not_faster, kept));
}

TEST_F(Search, NoWordOfAHypothesisOpensABranch) {
  model_.add(reply_changing(kStart, "us = 150;", "[rewrite] A fresh design:"));
  model_.add(reply_changing(kStart, "us = 50;"));
  search();
  EXPECT_THAT(statuses(), ElementsAre(not_faster, kept));
}

TEST_F(Search, AStallMovesTheSearchToTheNextStage) {
  for (int count = 0; count < 17; ++count)
    model_.add(reply_changing(kStart, fmt::format("us = 2{:02};", count)));
  search({.branches = false});
  EXPECT_THAT(model_.prompts[3].user, HasSubstr("first at **the algorithm"));
  EXPECT_THAT(model_.prompts[4].user, HasSubstr("first at **memory"));
  EXPECT_THAT(model_.prompts[8].user, AllOf(HasSubstr("wgmma"), Not(HasSubstr("ldmatrix"))));
  EXPECT_THAT(model_.prompts[12].user, HasSubstr("first at **the instructions"));
  EXPECT_THAT(model_.prompts[16].user, HasSubstr("first at **the algorithm"));
}

TEST_F(Search, TheHelperCondensesEveryTwentyExperiments) {
  FakeProvider helper;
  helper_ = &helper;
  helper.add("Larger times are dead ends.");
  helper.add("Half a dig", Reply::Kind::cut_off);
  for (int count = 0; count < 43; ++count)
    model_.add(reply_changing(kStart, fmt::format("us = 2{:02};", count)));
  search({.experiments = 22, .branches = false});
  search({.experiments = 21, .branches = false});

  ASSERT_EQ(helper.prompts.size(), 2);
  EXPECT_THAT(helper.prompts[0].user, HasSubstr("Note: Remember us = 200;"));
  EXPECT_THAT(helper.prompts[1].user, AllOf(HasSubstr("Larger times"), HasSubstr("us = 220;"),
                                            Not(HasSubstr("us = 219;"))));
  EXPECT_THAT(model_.prompts.back().user, HasSubstr("up to 20 have shown\n\nLarger times"));
  EXPECT_THAT(file("notes.md"), HasSubstr("Larger times"));
  EXPECT_EQ(read_run(folder_.path())->total_usage().cost_usd, 45);
}

TEST_F(Search, TheGainIsMeasuredAfreshOnceForEachBest) {
  open();
  EXPECT_FALSE(lab_->measure_gain());
  EXPECT_FALSE(lab_->run().gain);
  model_.add(reply_changing(kStart, "us = 50;"));
  model_.add(reply_changing("us = 50;", "us = 25;"));
  search();
  for (int round = 0; round < 2; ++round) lab_->measure_gain();
  EXPECT_EQ(read_run(folder_.path())->gain.value().run.speedup, 4);
  EXPECT_EQ(judge_.seeds.size(), 4);
}

}  // namespace
}  // namespace autokernel
