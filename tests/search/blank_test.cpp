#include <atomic>

#include "search_fixture.hpp"

namespace autokernel {
namespace {

std::string first_kernel(const std::string& line) {
  return "Hypothesis: The first.\n\nkernel.cu\n```cuda\n// A toy.\n" + line + "\n```\n";
}

class Blank : public Search {
 protected:
  Blank() { open(""); }
};

TEST_F(Blank, TheFirstKernelThatPassesBecomesTheBestAndScoresCountFromIt) {
  EXPECT_FALSE(lab_->run().best().leads());
  EXPECT_FALSE(lab_->measure_gain());
  model_.add(first_kernel("us = 10; WRONG"));
  search({.repairs = 0});
  model_.add(first_kernel("us = 80; TYPO"));
  model_.add(reply_changing("us = 80; TYPO", "us = 80;"));
  model_.add(reply_changing("us = 80;", "us = 20;"));
  search();

  EXPECT_THAT(statuses(), ElementsAre(incorrect, kept, kept));
  EXPECT_THAT(model_.prompts[1].user,
              AllOf(HasSubstr("Write the first kernel"), HasSubstr("- only"),
                    HasSubstr("The last rows are wrong")));
  EXPECT_THAT(model_.prompts[3].user,
              AllOf(HasSubstr("scores 1.000"), Not(HasSubstr("no kernel"))));
  lab_->measure_gain();
  const auto run = read_run(folder_.path()).value();
  EXPECT_EQ(run.start().id, 2);
  EXPECT_EQ(run.best().score, 4);
  EXPECT_EQ(run.gain.value().run.speedup, 4);
  EXPECT_EQ(run.timings_since_start().at(0).parent_us, 80);
  EXPECT_EQ(rebuild_kernel(run, 3), kernel_with("us = 20;"));
  EXPECT_EQ(read_kernel_folder(folder_.path() / "best"), kernel_with("us = 20;"));
}

TEST_F(Blank, OfTwoFirstKernelsTheSecondMustBeatTheOther) {
  model_.add(first_kernel("us = 50;"));
  model_.add(first_kernel("us = 60;"));
  std::atomic<int> asked = 0;
  model_.while_thinking = [&](int number) {
    ++asked;
    wait_until([&] { return asked == 2; });
    if (number == 1) wait_for_experiment(1);
  };
  search({.experiments = 2, .budget_usd = {}, .parallel = 2});
  EXPECT_THAT(statuses(), ElementsAre(kept, not_faster));
  EXPECT_EQ(experiment(2).parent, 1);
}

TEST_F(Blank, AFirstKernelThatProvesWrongIsWrittenAgain) {
  submit_line(*lab_, "us = 50;");
  write_retraction(
      folder_.path(),
      {experiment(1).source_hash, utc_now(), judge_.card, {.outcome = Outcome::incorrect}});
  model_.add(first_kernel("us = 70;"));
  model_.add(reply_changing("us = 70;", "us = 35;"));
  search();
  EXPECT_THAT(model_.prompts[0].user, HasSubstr("Write the first kernel"));
  EXPECT_EQ(lab_->best_kernel(), kernel_with("us = 35;"));
  EXPECT_EQ(lab_->run().best().score, 2);
  EXPECT_EQ(lab_->run().start().id, 2);
}

TEST_F(Blank, ThePromptHasPyTorchsTimeAtThePublicSizes) {
  writer_->record_peers({judge_.card.name,
                         utc_now(),
                         {.timings = {{"only", "eager", 12.5}, {"off_grid", "eager", 7}}}});
  EXPECT_THAT(experiment_prompt({lab_->run(), target_, lab_->best_kernel()}).user,
              AllOf(HasSubstr("| only | eager | 12.5 |"), Not(HasSubstr("off_grid"))));
}

TEST_F(Blank, ThePromptDescribesTheCardOfTheNight) {
  judge_.card.name = "Card B";
  model_.add(first_kernel("us = 50;"));
  search();
  EXPECT_THAT(model_.prompts[0].system, HasSubstr("Card B"));
  EXPECT_THAT(statuses(), ElementsAre(baseline, kept));
}

}  // namespace
}  // namespace autokernel
