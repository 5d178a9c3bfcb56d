#include "search_fixture.hpp"

namespace autokernel {
namespace {

class Profiles : public Search {
 protected:
  Profiles() {
    judge_.on_profile = [this](const SourceTree& kernel, const std::vector<std::string>& sizes) {
      profiled_.push_back(kernel.at("kernel.cu"));
      sizes_ = sizes;
      if (!failure_.empty()) return Profile{.failure = failure_};
      return Profile{{{"only",
                       "work",
                       {{"dram", 10.0 * static_cast<double>(profiled_.size())},
                        {"shared_accesses", 200},
                        {"bank_conflicts", 50}},
                       {{"barrier", 0.1}, {"drain", 0.01}, {"misc", 0.2}, {"wait", 0.5}}}}};
    };
    model_.add(reply_changing(kStart, "us = 50;"));
    model_.add(reply_changing("us = 50;", "us = 60;"));
    model_.add(reply_changing("us = 50;", "us = 40;"));
    model_.add(reply_changing("us = 40;", "us = 30;"));
  }

  std::vector<std::string> profiled_;
  std::vector<std::string> sizes_;
  std::string failure_;
};

TEST_F(Profiles, EachNewBestKernelIsProfiledOnceBeforeItsPrompt) {
  search({.experiments = 2});
  search({.experiments = 1});
  EXPECT_THAT(profiled_, ElementsAre(HasSubstr(kStart), HasSubstr("us = 50;")));
  ASSERT_EQ(model_.prompts.size(), 3);
  EXPECT_THAT(model_.prompts[0].user,
              HasSubstr("| 10% | unknown | unknown | 25% | wait 50%, misc 20%, barrier 10% |"));
  EXPECT_THAT(model_.prompts[1].user, HasSubstr("| 20% |"));
  EXPECT_THAT(model_.prompts[2].user, HasSubstr("| 20% |"));
  // The file still holds the profile of the kernel that experiment 3 beat.
  EXPECT_FALSE(read_run(folder_.path()).value().profile);
}

TEST_F(Profiles, TheRunGoesOnAndGivesUpAfterTwoFailures) {
  failure_ = "no permission";
  search();
  EXPECT_THAT(statuses(), ElementsAre(kept, not_faster, kept, kept));
  EXPECT_EQ(profiled_.size(), 2);
  EXPECT_THAT(notices_, HasSubstr("from here on. Nsight Compute failed: no permission"));
  EXPECT_THAT(model_.prompts.at(0).user, Not(HasSubstr("Nsight")));
}

TEST_F(Profiles, AnOutageCostsOnlyThatKernelsProfile) {
  int outages_left = 2;
  judge_.on_profile = [&, take = judge_.on_profile](auto&&... arguments) {
    if (outages_left-- > 0) throw Unreachable("no route to host");
    return take(arguments...);
  };
  search();
  EXPECT_THAT(model_.prompts.at(3).user, HasSubstr("Nsight"));
  EXPECT_THAT(notices_, AllOf(HasSubstr("no route to host"), Not(HasSubstr("Nsight"))));
}

TEST_F(Profiles, ADamagedFileIsTakenAgain) {
  open();
  write_file(folder_.path() / "profile.json", "{");
  search({.experiments = 1});
  EXPECT_THAT(model_.prompts.at(0).user, HasSubstr("Nsight"));
}

TEST_F(Profiles, NothingIsSaidWhereThereIsNoProfiler) {
  int asked = 0;
  judge_.on_profile = [&](auto&&...) { return ++asked, Profile{}; };
  search();
  EXPECT_EQ(asked, 1);
  EXPECT_EQ(notices_, "");
}

TEST_F(Profiles, CanBeTurnedOff) {
  search({.profile = false});
  EXPECT_THAT(profiled_, testing::IsEmpty());
}

TEST_F(Profiles, TakeFourSizesFromFirstToLast) {
  judge_.sizes = {"a", "b", "c", "d", "e", "f", "g"};
  target_.gpu_sizes.scored.clear();
  for (const std::string& name : judge_.sizes) target_.gpu_sizes.scored.push_back({.name = name});
  search({.experiments = 1});
  EXPECT_THAT(sizes_, ElementsAre("a", "c", "e", "g"));
}

TEST_F(Profiles, LeaveOutCallsThatTakeLong) {
  judge_.slowness = 1500;
  search({.experiments = 2});
  EXPECT_THAT(profiled_, ElementsAre(HasSubstr("us = 50;")));
}

TEST_F(Profiles, AStopEndsOneThatIsUnderWay) {
  judge_.on_profile = [](auto&&...) {
    request_stop();
    sleep_unless_stopped(Seconds(600));
    return Profile{};
  };
  EXPECT_EQ(search(), Ending::interrupted);
  EXPECT_THAT(model_.prompts, testing::IsEmpty());
}

}  // namespace
}  // namespace autokernel
