#include <atomic>

#include "autokernel/support/text.hpp"
#include "search_fixture.hpp"

namespace autokernel {
namespace {

/// Calls `before` with each candidate, and keeps the hints.
class WatchedJudge : public FakeJudge {
 public:
  std::function<void(const std::string& candidate)> before = [](const std::string&) {};
  std::vector<std::vector<SourceTree>> hints;
  std::vector<SourceTree> candidates;

  Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t seed,
                  const std::set<std::string>& judged_code) override {
    candidates.push_back(candidate);
    before(candidate.at("kernel.cu"));
    return FakeJudge::compare(candidate, parent, seed, judged_code);
  }

  Verdict compile(const SourceTree& candidate, const SourceTree&) override {
    const bool has_typo = candidate.at("kernel.cu").find("TYPO") != std::string::npos;
    return {has_typo ? Outcome::compile_error : Outcome::passed};
  }

  void prepare(const std::vector<SourceTree>& kernels) override { hints.push_back(kernels); }
};

class Cards : public Search {
 protected:
  void open_with(int count, const std::string& text) {
    open(text);
    std::vector<Worker> workers(count);
    for (int index = 0; index < count; ++index) workers[index] = {&cards_.at(index), "a card"};
    lab_.emplace(*writer_, workers, target_, Observer{}, Seconds(0));
    lab_->resume();
  }

  /// Both are being judged at once, and the one with `b_us` is done only after the other is kept.
  void race(const std::string& late_line) {
    open_with(2, "a_us = 60;\n// Between.\nb_us = 40;");
    model_.add(reply_changing("a_us = 60;", "a_us = 30;"));
    model_.add(reply_changing("b_us = 40;", late_line));
    std::atomic<int> started = 0;
    for (WatchedJudge& card : cards_) {
      card.before = [&](const std::string& candidate) {
        ++started;
        wait_until([&] { return started >= 2; });
        if (candidate.find(late_line) != std::string::npos) wait_for_experiment(1);
      };
    }
    search_with_model(*lab_, {model_, "fake"}, {.experiments = 2, .budget_usd = {}, .parallel = 2});
  }

  std::array<WatchedJudge, 2> cards_;
};

TEST_F(Cards, AWinnerWhoseParentWasOvertakenMustBeatTheNewBest) {
  race("b_us = 20;");
  EXPECT_THAT(statuses(), ElementsAre(kept, kept));
  EXPECT_EQ(experiment(2).parent, 1);
  EXPECT_EQ(experiment(2).base, 0);
  EXPECT_DOUBLE_EQ(experiment(2).score.value(), 2);
  EXPECT_EQ(lab_->best_kernel(), kernel_with("a_us = 30;\n// Between.\nb_us = 20;"));
}

TEST_F(Cards, ALoserKeepsTheParentThatItLostTo) {
  race("b_us = 65;");
  EXPECT_THAT(statuses(), ElementsAre(kept, not_faster));
  EXPECT_EQ(experiment(2).parent, 0);
  EXPECT_DOUBLE_EQ(experiment(2).last_speedup().value(), 0.8);
  EXPECT_EQ(rebuild_kernel(lab_->run(), 2), kernel_with("a_us = 60;\n// Between.\nb_us = 65;"));
}

TEST_F(Cards, TunedKnobsAreMergedIntoWhatWasKeptMeanwhile) {
  const std::string knob = "constexpr int a_us = 70;  // knob: 70 10";
  open_with(2, "a_us = 60;\n// Between.\nb_us = 40;");
  model_.add(reply_changing("a_us = 60;", knob));
  model_.add(reply_changing("b_us = 40;", "b_us = 20;"));
  model_.while_thinking = [this](int number) {
    if (number == 1) wait_for_experiment(1);
  };
  for (WatchedJudge& card : cards_) {
    card.before = [this](const std::string& candidate) {
      if (candidate.find("a_us = 10") != std::string::npos) wait_for_experiment(2);
    };
  }
  search_with_model(*lab_, {model_, "fake"}, {.budget_usd = {}, .parallel = 2});
  EXPECT_THAT(statuses(), ElementsAre(not_faster, kept, kept));
  EXPECT_DOUBLE_EQ(experiment(3).score.value(), 100.0 / 30);
}

TEST_F(Cards, NothingIsKeptWhileANewBaselineIsMeasured) {
  open_with(2, "a_us = 60;\n// Between.\nb_us = 40;");
  model_.add(reply_changing("a_us = 60;", "a_us = 30;"));
  model_.add(reply_changing("b_us = 40;", "b_us = 20;"));
  std::atomic<int> started = 0;
  for (WatchedJudge& card : cards_) {
    card.before = [&](const std::string&) {
      if (++started == 2) write_retraction(folder_.path(), {.source_hash = hash_tree({})});
      wait_until([&] { return !read_retractions(folder_.path()).empty(); });
    };
  }
  search_with_model(*lab_, {model_, "fake"}, {.experiments = 2, .budget_usd = {}, .parallel = 2});
  EXPECT_THAT(statuses(), ElementsAre(baseline, kept, kept));
  EXPECT_EQ(experiment(2).parent, 1);
  EXPECT_DOUBLE_EQ(experiment(3).score.value(), 2);
}

TEST_F(Cards, AKernelIsCompiledWhileAnotherHasTheCard) {
  open_with(1, kStart);
  model_.add(reply_changing(kStart, "us = 50;"));
  model_.add(reply_changing(kStart, "us = 60; TYPO"));
  cards_[0].before = [this](const std::string&) { wait_for_experiment(1); };
  search_with_model(*lab_, {model_, "fake"}, {.experiments = 2, .repairs = 0, .parallel = 2});
  EXPECT_THAT(statuses(), ElementsAre(compile_error, kept));
  EXPECT_EQ(cards_[0].candidates.size(), 1);
}

TEST_F(Cards, AnOutageIsNeverTheCandidatesFault) {
  open_with(1, kStart);
  model_.add(reply_changing(kStart, "us = 50;"));
  cards_[0].before = [](const std::string&) { throw Unreachable("no route to host"); };
  EXPECT_THROW(search_with_model(*lab_, {model_, "fake"}, {}), Unreachable);
  EXPECT_THAT(statuses(), ElementsAre());

  int failures_left = 5;
  cards_[0].before = [&](const std::string&) {
    if (failures_left-- > 0) throw Error("the worker was lost");
  };
  search_with_model(*lab_, {model_, "fake"}, {});
  EXPECT_THAT(statuses(), ElementsAre(kept));
}

TEST_F(Cards, AnOutageDoesNotCountAmongACandidatesLostWorkers) {
  open_with(1, kStart);
  model_.add(reply_changing(kStart, "us = 50;"));
  int launches = 0;
  cards_[0].before = [&](const std::string&) {
    if (++launches <= 10) throw Unreachable("no route to host");
    if (launches <= 12) throw Error("the worker was lost");
  };
  search_with_model(*lab_, {model_, "fake"}, {});
  EXPECT_THAT(statuses(), ElementsAre(kept));
}

TEST_F(Cards, AKernelThatTakesItsMachineDownCostsOneRow) {
  open_with(1, kStart);
  model_.add(reply_changing(kStart, "us = 50; FATAL"));
  model_.add(reply_changing(kStart, "us = 60;"));
  int launches_until_up = 0;
  cards_[0].on_call = [&] {
    if (launches_until_up-- > 0) throw Unreachable("no route to host");
  };
  cards_[0].before = [&](const std::string& candidate) {
    cards_[0].on_call();
    if (candidate.find("FATAL") == std::string::npos) return;
    launches_until_up = 10;
    throw Error("the worker was lost");
  };
  search_with_model(*lab_, {model_, "fake"}, {.repairs = 0});
  EXPECT_THAT(statuses(), ElementsAre(crashed, kept));
}

class OneCardGone : public Cards, public testing::WithParamInterface<int> {
 protected:
  OneCardGone() {
    open_with(2, kStart);
    cards_.at(GetParam()).on_call = [] { throw Unreachable("no route to host"); };
  }
};

TEST_P(OneCardGone, AKernelThatBreaksTheOtherCostsOneRow) {
  model_.add(reply_changing(kStart, "us = 50; POISON"));
  model_.add(reply_changing(kStart, "us = 60;"));
  search_with_model(*lab_, {model_, "fake"}, {.repairs = 0});
  EXPECT_THAT(statuses(), ElementsAre(crashed, kept));
}

TEST_P(OneCardGone, ItIsWaitedForThoughTheOtherIsBroken) {
  cards_.at(1 - GetParam()).on_call = [] { throw Error("the card fell off the bus"); };
  cards_.at(GetParam()).on_call = [launches = 0]() mutable {
    if (++launches <= 20) throw Unreachable("no route to host");
  };
  model_.add(reply_changing(kStart, "us = 50;"));
  search_with_model(*lab_, {model_, "fake"}, {});
  EXPECT_THAT(statuses(), ElementsAre(kept));
}

INSTANTIATE_TEST_SUITE_P(Either, OneCardGone, testing::Values(0, 1));

TEST_F(Cards, ALoserThatCannotBeTunedDoesNotEndTheRun) {
  // As when it compiled just in time once, and never does again.
  struct FickleJudge : FakeJudge {
    Verdict bench(const SourceTree&, std::uint64_t, bool) override { return {Outcome::timeout}; }
    Verdict compare(const SourceTree& candidate, const SourceTree& parent, std::uint64_t seed,
                    const std::set<std::string>& judged_code) override {
      if (parent != kernel_with(kStart)) throw Error("the parent kernel no longer compiles");
      return FakeJudge::compare(candidate, parent, seed, judged_code);
    }
  } judge;
  open();
  Lab lab(*writer_, {{&judge}}, target_, {}, Seconds(0));
  lab.resume();
  model_.add(reply_changing(kStart, "constexpr int us = 110;  // knob: 110 120"));
  model_.add(reply_changing(kStart, "us = 60;"));
  search_with_model(lab, {model_, "fake"}, {});
  EXPECT_THAT(statuses(), ElementsAre(not_faster, kept));
}

TEST_F(Cards, TheFinalMeasurementDoesNotSitOutAnOutage) {
  open_with(1, kStart);
  model_.add(reply_changing(kStart, "us = 50;"));
  search_with_model(*lab_, {model_, "fake"}, {});
  cards_[0].candidates.clear();
  cards_[0].on_call = [] { throw Unreachable("no route to host"); };
  EXPECT_THROW(lab_->measure_gain(), Unreachable);
  EXPECT_EQ(cards_[0].candidates.size(), 5);
}

TEST_F(Cards, SweepsAndTuningAnnounceWhatComesNext) {
  const std::string knobs =
      "constexpr int a_us = 20;  // knob: 30 20 40\n// Between.\nconstexpr int b_us = 20;  // "
      "knob: 20 50";
  open_with(1, kStart);
  model_.add("@@\n-" + kStart + "\n+" + replace_all(knobs, "\n", "\n+"));
  search_with_model(*lab_, {model_, "fake"}, {});
  search_knobs(*lab_, {});

  const WatchedJudge& card = cards_[0];
  ASSERT_EQ(card.candidates.size(), 7);
  const auto three_from = [&](int first) {
    return std::vector(card.candidates.begin() + first, card.candidates.begin() + first + 3);
  };
  EXPECT_EQ(card.hints.at(0), three_from(1));
  EXPECT_EQ(card.hints.at(3), three_from(4));
}

}  // namespace
}  // namespace autokernel
