#include "harness/judge/background.hpp"

#include <gmock/gmock.h>

namespace autokernel {
namespace {

/// Each compile is a script that notes its start, and then fails as the test directs.
class BuildingAhead : public testing::Test {
 protected:
  JudgeOptions compiler_that(const std::string& script) const {
    return {
        .worker_command = {
            "sh", "-c",
            R"(cd "$0"; echo '@autokernel {"stage": {"words": "", "culprit": 2}}'; touch $$; )" +
                script,
            folder_.path()}};
  }

  long compiles() const { return std::distance(fs::directory_iterator(folder_.path()), {}); }

  TemporaryFolder folder_;
  BuildsAhead builds_{[](const SourceTree& kernel, const JudgeOptions& options) {
    return build_kernel(load_target("rmsnorm"), kernel, {.capability = 80}, options);
  }};
  const SourceTree first_ = {{"kernel.cu", "// One.\n"}};
  const SourceTree second_ = {{"kernel.cu", "// Two.\n"}};
};

TEST_F(BuildingAhead, CompilesSideBySideAndEachKernelOnce) {
  if (usable_cores() < 2) GTEST_SKIP() << "There is one core.";
  JudgeOptions options = compiler_that("until [ $(ls | wc -l) -ge 2 ]; do sleep 0.01; done");
  options.compile_timeout = Seconds(20);
  builds_.prepare({first_, second_}, options);
  EXPECT_EQ(builds_.take(first_, options).verdict.outcome, Outcome::compile_error);
  builds_.prepare({second_}, options);
  EXPECT_EQ(builds_.take(second_, options).verdict.outcome, Outcome::compile_error);
  EXPECT_EQ(compiles(), 2);
}

TEST_F(BuildingAhead, DropsWhatIsNoLongerWanted) {
  const JudgeOptions options = compiler_that("sleep 60");
  const Stopwatch watch;
  builds_.prepare({first_}, options);
  builds_.prepare({second_}, options);
  builds_.prepare({}, options);
  EXPECT_LT(watch.elapsed().count(), 20);
}

TEST_F(BuildingAhead, GivesACompileThatRanOutOfTimeASecondTryAlone) {
  JudgeOptions options = compiler_that("[ $(ls | wc -l) -ge 2 ] || sleep 60");
  options.compile_timeout = Seconds(1);
  builds_.prepare({first_}, options);
  EXPECT_EQ(builds_.take(first_, options).verdict.outcome, Outcome::compile_error);
}

}  // namespace
}  // namespace autokernel
