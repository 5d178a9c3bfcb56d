#include "harness/judge/build_cache.hpp"

#include <gmock/gmock.h>
#include <sched.h>

namespace autokernel {
namespace {

/// Each compile is a script that notes its start, and then fails as the test directs.
class BuildingAhead : public testing::Test {
 protected:
  JudgeOptions compiler_that(const std::string& script) const {
    return {
        .worker_command = {
            "sh", "-c",
            R"(cd "$0"; echo '{"actor": 1}'; echo '{"stage": "compiling"}'; touch $$; )" + script,
            folder_.path()}};
  }

  long compiles() const { return std::distance(fs::directory_iterator(folder_.path()), {}); }

  TemporaryFolder folder_;
  const Target target_ = load_target("gqa-attn");
  const Machine machine_{.capability = 80};
  const SourceTree first_ = {{"kernel.cu", "// One.\n"}};
  const SourceTree second_ = {{"kernel.cu", "// Two.\n"}};
};

TEST_F(BuildingAhead, CompilesSideBySideAndEachKernelOnce) {
  cpu_set_t cores;
  ASSERT_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
  if (CPU_COUNT(&cores) < 2) GTEST_SKIP() << "There is one core.";
  JudgeOptions options = compiler_that("until [ $(ls | wc -l) -ge 2 ]; do sleep 0.01; done");
  options.compile_timeout = Seconds(20);
  BuildCache cache(target_, machine_, options);
  cache.prepare({first_, second_});
  EXPECT_EQ(cache.build(first_).verdict.outcome, Outcome::compile_error);
  cache.prepare({second_});
  EXPECT_EQ(cache.build(second_).verdict.outcome, Outcome::compile_error);
  EXPECT_EQ(compiles(), 2);
}

TEST_F(BuildingAhead, DropsWhatIsNoLongerWanted) {
  const JudgeOptions options = compiler_that("sleep 60");
  const Stopwatch watch;
  {
    BuildCache cache(target_, machine_, options);
    cache.prepare({first_});
    cache.prepare({second_});
  }
  EXPECT_LT(watch.elapsed().count(), 20);
}

TEST_F(BuildingAhead, GivesACompileThatRanOutOfTimeASecondTryAlone) {
  JudgeOptions options = compiler_that("[ $(ls | wc -l) -ge 2 ] || sleep 60");
  options.compile_timeout = Seconds(1);
  BuildCache cache(target_, machine_, options);
  cache.prepare({first_});
  EXPECT_EQ(cache.build(first_).verdict.outcome, Outcome::compile_error);
}

}  // namespace
}  // namespace autokernel
