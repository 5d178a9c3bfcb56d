// data/ncu-naive.csv is Nsight Compute 2025.3 on an H100, for naive at two sizes.
#include <random>

#include "autokernel/support/process.hpp"
#include "harness/judge/profiler.hpp"
#include "target_cases.hpp"

namespace autokernel {
namespace {

fs::path recorded_log_path() {
  return source_folder() / "tests/harness/data/ncu-naive.csv";
}

Profile profile_from(const std::string& log) {
  return read_profile(log, {{"prefill", "attention"}, {"decode", "attention"}});
}

TEST(ProfileLog, GivesEachLaunchItsFiguresAndItsSharesOfStalls) {
  const Profile profile = profile_from(read_file(recorded_log_path()));
  ASSERT_EQ(profile.launches.size(), 2);
  EXPECT_EQ(profile.launches[0].figures.size(), 10);
  EXPECT_EQ(profile.launches[0].figures.at("dram_bytes"), 30326016);
  EXPECT_EQ(profile.launches[0].figures.at("dram"), 0.28);
  EXPECT_EQ(profile.launches[1].size, "decode");
  EXPECT_NEAR(profile.launches[1].stalls.at("barrier"), 0.45, 0.005);
  EXPECT_FALSE(profile.launches[1].stalls.contains("selected"));
}

TEST(ProfileLog, TakesGroupedDigitsAndPassesOverWhatWasNotCounted) {
  std::string log = replace_all(read_file(recorded_log_path()), "30326016", "30,326,016");
  log = replace_all(replace_all(log, "\"0.28\"", "\"n/a\""), "\"67338\"", "\"nan\"");
  const auto figures = profile_from(log).launches.at(0).figures;
  EXPECT_EQ(figures.at("dram_bytes"), 30326016);
  EXPECT_FALSE(figures.contains("dram"));
  EXPECT_FALSE(figures.contains("bank_conflicts"));
}

TEST(ProfileLog, NeverCreditsAnotherKernelsFigures) {
  const Profile profile = read_profile(read_file(recorded_log_path()), {{"prefill", "other"}});
  EXPECT_THAT(profile.launches, testing::IsEmpty());
  EXPECT_EQ(profile.failure, "it counted nothing.");
}

TEST(ProfileLog, GivesOnlySoundFiguresHoweverItIsDamaged) {
  const std::string log = read_file(recorded_log_path());
  const std::string junk = "\",\n-9e.\xFF";
  std::mt19937 random(kSeed);
  for (int round = 0; round < 200; ++round) {
    std::string damaged = log.substr(0, 1 + random() % log.size());
    for (int i = 0; i < 20; ++i) damaged[random() % damaged.size()] = junk[random() % junk.size()];
    const Profile profile = profile_from(damaged);
    EXPECT_NE(profile.launches.empty(), profile.failure.empty());
    for (const LaunchProfile& launch : profile.launches) {
      for (const auto& [key, value] : launch.figures) EXPECT_GE(value, 0) << key;
      for (const auto& [key, share] : launch.stalls) EXPECT_TRUE(share > 0 && share <= 1) << key;
    }
  }
}

/// The real worker on the CPU device, under a script that stands in for ncu.
class StandInProfiler : public testing::Test {
 protected:
  ~StandInProfiler() override { setenv("PATH", path_.c_str(), 1); }

  /// The script finds the log's name in $log, and the worker's command line in its arguments.
  Profile profile_under(const std::string& script) const {
    const fs::path tool = folder_.path() / "a b=c/ncu";
    write_file(tool, R"(#!/bin/sh
echo "$@" > "$0.arguments"
while [ "${1#--}" != "$1" ]; do log=${1#--log-file=}; shift; done
)" + script);
    fs::permissions(tool, fs::perms::owner_all);
    setenv("PATH", (tool.parent_path().string() + ':' + path_).c_str(), 1);
    return make_judge(load_target("rmsnorm"), {.device = {DeviceId::kCpu}})
        ->profile(load_target("rmsnorm").kernels.at("naive"), {"rows_16"});
  }

  std::string path_ = std::getenv("PATH");
  TemporaryFolder folder_;
};

TEST_F(StandInProfiler, RunsTheWorkerAndLeavesTheClocksAlone) {
  const Profile profile = profile_under(fmt::format(
      R"(sed s/attention/rmsnorm/ '{}' > "$log"; exec "$@")", recorded_log_path().string()));
  ASSERT_EQ(profile.launches.size(), 1) << profile.failure;
  EXPECT_EQ(profile.launches[0].size, "rows_16");
  EXPECT_EQ(profile.launches[0].figures.at("dram"), 0.28);
  EXPECT_THAT(read_file(folder_.path() / "a b=c/ncu.arguments"),
              testing::HasSubstr("--clock-control=none"));
}

TEST_F(StandInProfiler, GivesItsOwnReasonForAFailure) {
  const std::string refusal = R"(echo '==ERROR== ERR_NVGPUCTRPERM - no permission' > "$log"; )";
  for (const char* end : {R"(exec "$@")", "exit 1"}) {
    EXPECT_EQ(profile_under(refusal + end).failure, "ERR_NVGPUCTRPERM - no permission");
  }
}

TEST_F(StandInProfiler, ThatCrashesIsNoFaultOfTheKernels) {
  EXPECT_EQ(
      profile_under(
          R"(echo '@autokernel {"stage": {"words": "profiling", "culprit": 0}}'; kill -SEGV $$)")
          .failure,
      "it crashed or took too long.");
}

}  // namespace
}  // namespace autokernel
