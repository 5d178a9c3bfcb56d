// Whole nights in seconds.
#ifdef AUTOKERNEL_HAS_REPLY_SERVER

#include "night.hpp"

namespace autokernel {
namespace {

TEST_F(Night, KillsAndFailuresLoseAndDoubleNothing) {
  soak(60, 4);
}

TEST_F(PaidNight, FaultsAndKillsNeitherPassTheBudgetNorEndItEarly) {
  expect_nights_within_budget(4);
}

TEST_F(PaidNight, SteadyRepliesUseNineTenthsOfTheBudget) {
  conversation_percent_ = 50;
  spoil_ = [this](const RecordedRequest& request, ScriptStep& step) {
    bill(request, step, 58'000);
  };
  output_of(run(fmt::format("{} --budget-usd 40 --parallel 16", kPrice)));
  EXPECT_THAT(billed_usd_.load(), AllOf(testing::Gt(36), testing::Le(40)));
  fmt::print("${:.2f} billed\n", billed_usd_.load());
}

TEST_F(Night, TheHoursBoundTheClosingMeasurementAndANewBaseline) {
  write_file(path("mine.md"), reply_changing("int part7_us = 1000;", "int part7_us = 1;"));
  output_of("toy_autokernel try mine.md --run r --device 0 && cp -r r moved");
  write_night(path("moved"), {.is_under_way = true, .seconds = 1});
  // Side by side, since each is allowed 10 s.
  EXPECT_THAT(
      output_of("export TOY_JUDGE_SECONDS=500; TOY_CARD=Other toy_autokernel run --device 0 "
                "--run moved --command cat --hours 0.0001 & " +
                run("--hours 0.0001") + " && wait $!"),
      AllOf(HasSubstr("not measured afresh: the time is up"),
            HasSubstr("the time is up (--hours) before the search")));
  EXPECT_FALSE(read_night({path("moved"), {}}).is_under_way);
}

TEST_F(Night, TheCommandThatStartedARunResumesIt) {
  for (const std::string from : {"best", "sm80", "start"}) {
    const std::string command =
        "toy_autokernel run --device 0 --experiments 0 --run from-" + from + " --from ";
    output_of(command + from);
    EXPECT_THAT(output_of(command + from), HasSubstr("resumed")) << from;
    expect_refusal(command + "naive", "contradicts the run");
  }
}

TEST_F(Night, ALiveRunJudgesWhatIsTriedAndStopsOnASignal) {
  thinking_seconds_ = 600;
  on_request_ = [this](const RecordedRequest&) { write_file(path("asked"), ""); };
  write_file(path("mine.md"), reply_changing("int part7_us = 1000;", "int part7_us = 1;"));
  const std::string output = output_of(run("--parallel 3 > log &\n") + R"(
      while [ ! -e asked ] && kill -0 $!; do sleep 0.02; done
      toy_autokernel try mine.md --run r || exit
      toy_autokernel try start --run r
      while ! grep -q 'from the user' r/report.html && kill -0 $!; do sleep 0.02; done
      kill -TERM $! && wait $! && cat log)");
  EXPECT_THAT(output, AllOf(HasSubstr("is queued"), HasSubstr("Experiment 1: kept"),
                            HasSubstr("Experiment 2: duplicate"), HasSubstr("interrupted")));
  EXPECT_FALSE(fs::exists(path("r/pending")));
}

TEST_F(Night, ADiskThatFillsUpLosesNoReplyAndBuysNoOther) {
  if (!shell("mkdir disk && unshare -rm mount -t tmpfs tmpfs disk").succeeded()) {
    GTEST_SKIP() << "this system lets no test mount a small disk";
  }
  write_file(path("reply.md"), reply_changing("int part7_us = 1000;", "int part7_us = 1;"));
  write_file(path("night.sh"), R"(mount -t tmpfs -o size=6m tmpfs disk && cp -r r disk/ || exit
      toy_autokernel run --device 0 --run disk/r --command 'echo asked >> log; cp /dev/zero disk/fill; cat reply.md'
      rm disk/fill && toy_autokernel status --run disk/r)");
  EXPECT_THAT(output_of("unshare -rm sh night.sh 2>&1"),
              AllOf(HasSubstr("No space left"), HasSubstr("1 baseline, 1 kept")));
  EXPECT_EQ(read_file(path("log")), "asked\n");
}

TEST_F(Night, TheHelperModelIsAskedOnTheSameServer) {
  std::atomic<int> digests = 0;
  on_request_ = [&](const RecordedRequest& request) {
    digests += request.model == "small" ? 1 : 0;
  };
  EXPECT_THAT(output_of(run("--helper-model small --experiments 22 --price 1,1,1,1")),
              HasSubstr("helper small"));
  EXPECT_EQ(digests, 1);
  EXPECT_EQ(read_run(path("r"))->digest.through, 20);
}

}  // namespace
}  // namespace autokernel

#endif
