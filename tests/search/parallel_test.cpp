#include <atomic>
#include <random>

#include "search_fixture.hpp"
#include "src/lab/merge.hpp"

namespace autokernel {
namespace {

const std::string kTwoParts = "a_us = 60;\n// Between.\nb_us = 40;";

TEST_F(Search, KeepsRequestsInFlightOnDifferentAssignments) {
  open();
  std::atomic<int> started = 0;
  for (int count = 0; count < 9; ++count)
    model_.add(reply_changing(kStart, fmt::format("us = 20{};", count)));
  model_.while_thinking = [&](int) {
    ++started;
    wait_until([&] { return started >= 4; });
  };
  EXPECT_EQ(search({.experiments = 6, .budget_usd = {}, .parallel = 4}), Ending::experiments);

  EXPECT_EQ(statuses().size(), 6);
  ASSERT_EQ(model_.prompts.size(), 6);
  std::set<std::string> first_four;
  for (int index = 0; index < 4; ++index) first_four.insert(model_.prompts[index].user);
  EXPECT_EQ(first_four.size(), 4);
}

class Overtaken : public Search {
 protected:
  /// Both replies are written for the starting kernel, and the second arrives after the first is
  /// kept.
  void race(const std::string& from, const std::string& to, int repairs = 0) {
    open(kTwoParts);
    model_.replies.push_front({.text = reply_changing(from, to)});
    model_.replies.push_front({.text = reply_changing("a_us = 60;", "a_us = 30;")});
    std::atomic<int> asked = 0;
    model_.while_thinking = [&](int number) {
      ++asked;
      wait_until([&] { return asked >= 2; });
      if (number == 1) wait_for_experiment(1);
    };
    search({.experiments = 2, .budget_usd = {}, .repairs = repairs, .parallel = 2});
  }
};

TEST_F(Overtaken, AChangeIsRebasedAndJudgedAgainstTheNewBest) {
  race("b_us = 40;", "b_us = 20;");
  EXPECT_THAT(statuses(), ElementsAre(kept, kept));
  EXPECT_EQ(experiment(2).parent, 1);
  EXPECT_EQ(experiment(2).base, 0);
  EXPECT_DOUBLE_EQ(experiment(2).score.value(), 2);
  EXPECT_EQ(rebuild_kernel(lab_->run(), 2), kernel_with("a_us = 30;\n// Between.\nb_us = 20;"));
}

TEST_F(Overtaken, ARepairAppliesToTheRebasedKernel) {
  model_.add(reply_changing("b_us = 20; TYPO", "b_us = 20;"));
  race("b_us = 40;", "b_us = 20; TYPO", 1);
  EXPECT_THAT(model_.prompts[2].user, HasSubstr("a_us = 30;\n// Between.\nb_us = 20; TYPO"));
  EXPECT_EQ(lab_->best_kernel(), kernel_with("a_us = 30;\n// Between.\nb_us = 20;"));
}

TEST_F(Overtaken, AConflictingChangeMustBeatTheNewBestAsItIs) {
  race("a_us = 60;", "a_us = 40;");
  EXPECT_THAT(statuses(), ElementsAre(kept, not_faster));
  EXPECT_THAT(experiment(2).reason, HasSubstr("about 1.25x over experiment 0"));
  EXPECT_THAT(file("experiments/0002/change.diff"), HasSubstr("-a_us = 30;\n+a_us = 40;"));
}

TEST_F(Search, AFailureKeepsTheParentThatItWasJudgedAgainst) {
  open(kTwoParts);
  model_.add(reply_changing("b_us = 40;", "b_us = 20; WRONG"));
  model_.add("Note: A dead end.");
  model_.while_thinking = [&](int number) {
    if (number != 1) return;
    queue_reply(reply_changing("a_us = 60;", "a_us = 30;"));
    wait_for_experiment(1);
  };
  search({.experiments = 1});

  EXPECT_THAT(statuses(), ElementsAre(kept, incorrect));
  EXPECT_EQ(experiment(1).provider, "try");
  EXPECT_EQ(experiment(2).parent, 0);
  EXPECT_EQ(rebuild_kernel(lab_->run(), 2),
            kernel_with("a_us = 60;\n// Between.\nb_us = 20; WRONG"));
}

TEST_F(Search, TheBudgetHoldsWithRequestsInFlight) {
  for (int count = 0; count < 20; ++count) model_.add(reply_changing(kStart, "us = 200; TYPO"));
  EXPECT_EQ(search({.budget_usd = 5.5, .parallel = 8}), Ending::budget);
  EXPECT_EQ(model_.prompts.size(), 5);
  EXPECT_EQ(lab_->run().total_usage().cost_usd, 5);
}

TEST_F(Search, TheTimeLimitEndsARequestThatWouldNeverEnd) {
  model_.on_ask = [] { sleep_unless_stopped(Seconds(300)); };
  EXPECT_EQ(search({.hours = 0.1 / 3600, .budget_usd = {}, .parallel = 3}), Ending::hours);
  EXPECT_FALSE(stop_requested());
}

TEST_F(Search, ABadKeyEndsTheOtherRequestsAndKeepsWhatTheyReceived) {
  open();
  for (int count = 0; count < 3; ++count) model_.add(reply_changing(kStart, "us = 50;"));
  judge_.on_call = [] { throw_if_stopped(); };
  model_.while_thinking = [&](int number) {
    if (number == 2) throw Error("the key is bad");
    // The first reply arrives in the very moment of the stop, and the second never.
    while (!stop_requested()) std::this_thread::yield();
    if (number == 1) throw Stopped();
  };
  EXPECT_THAT([&] { search({.budget_usd = {}, .parallel = 3}); },
              ThrowsMessage<Error>(HasSubstr("key is bad")));
  EXPECT_EQ(search(), Ending::out_of_replies);
  EXPECT_THAT(statuses(), ElementsAre(kept));
}

TEST(Merge, TakesFilesFromBothSidesUnlessTheyDisagree) {
  const SourceTree origin = {{"kernel.cu", "1\n2\n3\n"}, {"old.cuh", "x\n"}};
  const SourceTree ours = {{"kernel.cu", "one\n2\n3\n"}, {"old.cuh", "x\n"}, {"new.cuh", "y\n"}};
  const SourceTree merged = {{"kernel.cu", "one\ntwo\n3\n"}, {"new.cuh", "y\n"}};
  EXPECT_EQ(merge_kernels(origin, ours, {{"kernel.cu", "1\ntwo\n3\n"}}), merged);
  EXPECT_FALSE(merge_kernels(origin, ours, {{"kernel.cu", "uno\n2\n3\n"}}));
  EXPECT_FALSE(merge_kernels(origin, ours, {{"kernel.cu", "1\n2\n3\n"}, {"new.cuh", "z\n"}}));
  EXPECT_FALSE(merge_kernels(origin, {{"kernel.cu", "1\n2\n3\n"}},
                             {{"kernel.cu", "1\n2\n3\n"}, {"old.cuh", "z\n"}}));
}

TEST(Merge, ChangesToSeparateLinesAllArrive) {
  std::mt19937 random(5);
  for (int round = 0; round < 500; ++round) {
    SourceTree origin, ours, theirs, both;
    for (int number = 0; number < 12; ++number) {
      const std::string line = fmt::format("line {}\n", number);
      const std::string changed =
          std::array<std::string, 3>{"", "new " + line, "new " + line + line}[random() % 3];
      const auto sides = random() % 4;
      const std::string fence = fmt::format("fence {}\n", number);
      origin["kernel.cu"] += line + fence;
      ours["kernel.cu"] += ((sides & 1) != 0 ? changed : line) + fence;
      theirs["kernel.cu"] += ((sides & 2) != 0 ? changed : line) + fence;
      both["kernel.cu"] += (sides != 0 ? changed : line) + fence;
    }
    ASSERT_EQ(merge_kernels(origin, ours, theirs), both);
    ASSERT_EQ(merge_kernels(origin, theirs, ours), both);
  }
}

}  // namespace
}  // namespace autokernel
