#include "autokernel/measure/timeline.hpp"
#include "kernel_cases.hpp"

namespace autokernel {
namespace {

using testing::ElementsAre;
using testing::Field;

SourceTree plain_rmsnorm() {
  return embedded_tree("kernels/rmsnorm/naive");
}

/// After rmsnorm comes a launch of three blocks, each of which spins for 20 ms between two marks.
SourceTree with_slow_second_launch() {
  SourceTree kernel = edited(plain_rmsnorm(), ".block = kWarps * 32});\n",
                             ".block = kWarps * 32});\n"
                             "  plan.launch<\"spin\">({.grid = 3, .block = 33});\n");
  kernel["kernel.cu"] += R"(
// AK_MARK(call, "a comment"); __global__ ak::Call call {
#define ENTRY(name) \
  extern "C" __global__ void name(const __grid_constant__ ak::Call given) {
ENTRY(spin)
  if (threadIdx.x != 0) return;
  AK_MARK(given, "before");
#ifndef __CUDACC__
  for (const clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 50;) {}
#endif
  AK_MARK(given, "after");
}
)";
  return kernel;
}

TEST(Study, TheTimelineFindsWhereTheTimeGoes) {
  const auto judge = make_judge(load_target("rmsnorm"), {.device = {DeviceId::kCpu}});
  const Study study =
      judge->study({Question::Kind::timeline, with_slow_second_launch(), {}, {"rows_16"}}, kSeed);
  ASSERT_EQ(study.timelines.size(), 1) << study.verdict.reason;
  ASSERT_THAT(study.timelines[0].launches,
              ElementsAre(Field(&LaunchTimeline::blocks, 4), Field(&LaunchTimeline::blocks, 3)));
  const LaunchTimeline& first = study.timelines[0].launches[0];
  const LaunchTimeline& spin = study.timelines[0].launches[1];
  const auto point = [](const char* name, int warps) {
    return AllOf(Field(&TimelinePoint::name, name), Field(&TimelinePoint::warps, warps));
  };
  ASSERT_THAT(first.points, ElementsAre(point("start", 16), point("end", 16)));
  ASSERT_THAT(spin.points, ElementsAre(point("start", 6), point("before", 3), point("after", 3),
                                       point("end", 6)));
  EXPECT_EQ(first.points[0].at_us.least, 0);
  EXPECT_GE(first.gap_us.value(), 0);
  EXPECT_NEAR(spin.points[0].at_us.least, first.points[1].at_us.most + spin.gap_us.value(), 0.01);
  // Some systems count processor time in steps of 10 ms.
  EXPECT_LT(spin.points[1].phase_us.median, 15e3);
  EXPECT_NEAR(spin.points[2].phase_us.median, 25e3, 10e3);
  EXPECT_GT(spin.points[0].at_us.most - spin.points[0].at_us.least, 35e3);
}

TEST(Study, MarksChangeNoJudgedCodeAndCompileForCards) {
  const Target target = load_target("rmsnorm");
  const SourceTree marked = edited(plain_rmsnorm(), "  const float scale",
                                   "  AK_MARK(call, \"summed\");\n  const float scale");
  const std::string judged = compile_only(target, plain_rmsnorm(), 90).code_hash;
  EXPECT_EQ(compile_only(target, marked, 90).code_hash, judged);
  const Verdict recording = compile_only(target, with_recorded_marks(marked).source, 90);
  EXPECT_EQ(recording.outcome, Outcome::passed) << recording.compiler_log;
  EXPECT_NE(recording.code_hash, judged);
}

TEST(Study, EveryEntryPointOfAShippedKernelIsRecorded) {
  const auto count = [](const std::string& text, const std::string& word) {
    return (text.size() - replace_all(text, word, "").size()) / word.size();
  };
  for (const std::string& name : builtin_target_names()) {
    for (const auto& [family, kernel] : load_target(name).kernels) {
      const SourceTree marked = with_recorded_marks(kernel).source;
      for (const auto& [file, text] : kernel) {
        EXPECT_EQ(count(marked.at(file), "ak::WarpLife"), count(code_of(text), "__global__"))
            << name << '/' << family << '/' << file;
      }
    }
  }
}

TEST(Study, RunsNoHiddenSizeAndNoEarlierKernelsFailure) {
  const auto judge = make_judge(load_target("rmsnorm"), {.device = {DeviceId::kCpu}});
  const SourceTree overfitted =
      edited(plain_rmsnorm(), "if (row >= call.rows) return;",
             "if (row >= call.rows || (call.width != 4096 && call.width != 896)) return;");
  const Verdict judged = judge->check(overfitted, kSeed);
  ASSERT_EQ(judged.outcome, Outcome::incorrect);
  judge->always_check({judged.failing_case});
  const Verdict studied = judge->study({.kernel = overfitted}, kSeed).verdict;
  EXPECT_EQ(studied.outcome, Outcome::passed) << studied.reason;
}

}  // namespace
}  // namespace autokernel
