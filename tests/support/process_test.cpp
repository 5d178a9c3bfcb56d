#include "autokernel/support/process.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>

#include "autokernel/support/error.hpp"
#include "autokernel/support/files.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

using End = ProcessResult::End;

ProcessRequest shell(const std::string& script) {
  return {.command = {"sh", "-c", script},
          .environment = environment_where([](std::string_view name) { return name == "PATH"; }),
          .timeout = Seconds(30)};
}

/// A zombie counts as dead: in a container nothing may reap it.
bool dies_soon(std::string_view pid) {
  for (const Stopwatch watch; watch.elapsed() < Seconds(10); sleep_unless_stopped(Seconds(0.01))) {
    try {
      if (read_file(fs::path("/proc") / trim(pid) / "stat").find(") Z ") != std::string::npos)
        return true;
    } catch (const Error&) {
      return true;
    }
  }
  return false;
}

class Process : public testing::Test {
 protected:
  void TearDown() override { withdraw_stop(); }
};

TEST_F(Process, ReportsOutputErrorsAndExitCode) {
  const ProcessResult result = run_process(shell("echo out; echo err >&2; exit 3"));
  EXPECT_EQ(result.output, "out\n");
  EXPECT_EQ(result.errors, "err\n");
  EXPECT_EQ(result.end, End::exited);
  EXPECT_EQ(result.code, 3);
  EXPECT_FALSE(result.succeeded());
}

TEST_F(Process, TimeForWhichWeAreSuspendedDoesNotCount) {
  ProcessRequest request = shell("kill -STOP $PPID; sleep 2.5; kill -CONT $PPID; sleep 0.1");
  request.timeout = Seconds(2);
  // In a process of its own, since a shell would take a test that stops for a job that has.
  // It leaves the process group too, which is sent SIGHUP if orphaned while a member is stopped.
  EXPECT_EXIT(_exit(setsid() > 0 && run_process(request).succeeded() ? 0 : 1),
              testing::ExitedWithCode(0), "");
}

TEST_F(Process, TimeForWhichTheChildIsSuspendedDoesNotCount) {
  ProcessRequest request = shell("(sleep 2.5; kill -CONT $$) & kill -STOP $$");
  request.timeout = Seconds(2);
  EXPECT_TRUE(run_process(request).succeeded());
}

TEST_F(Process, AChildDoesNotInheritAConnection) {
  const int connection = socket(AF_UNIX, SOCK_STREAM, 0);
  ASSERT_GE(connection, 0);
  const ProcessResult result = run_process(shell("ls -l /proc/$$/fd"));
  close(connection);
  EXPECT_THAT(result.output, testing::HasSubstr("pipe:"));
  EXPECT_THAT(result.output, testing::Not(testing::HasSubstr("socket:")));
}

TEST_F(Process, ReportsASignal) {
  const ProcessResult result = run_process(shell("kill -TERM $$"));
  EXPECT_EQ(result.end, End::signalled);
  EXPECT_EQ(result.code, SIGTERM);
}

TEST_F(Process, TakesMoreInputThanAPipeHoldsOrNoneOfIt) {
  ProcessRequest request{.command = {"cat"}, .input = std::string(1 << 20, 'x')};
  EXPECT_TRUE(run_process(request).output == request.input);
  request.command = {"true"};
  EXPECT_TRUE(run_process(request).succeeded());
}

TEST_F(Process, GetsOnlyTheGivenEnvironment) {
  EXPECT_EQ(run_process({.command = {"env"}, .environment = {"A=b"}}).output, "A=b\n");
  EXPECT_THAT(shell("").environment, testing::ElementsAre(testing::StartsWith("PATH=")));
}

TEST_F(Process, ThatCannotStartIsAnError) {
  EXPECT_THAT([] { run_process({.command = {"no-such-program"}}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("cannot start no-such-program")));
  EXPECT_THROW(run_process({}), Error);
}

TEST_F(Process, TimesOutEvenWithItsPipesClosed) {
  for (const char* script : {"sleep 60", "exec >&- 2>&-; sleep 60"}) {
    ProcessRequest request = shell(script);
    request.timeout = Seconds(0.1);
    const Stopwatch watch;
    EXPECT_EQ(run_process(request).end, End::timed_out);
    EXPECT_LT(watch.elapsed().count(), 20);
  }
}

TEST_F(Process, TimesOutInOurOwnGroupToo) {
  const Stopwatch watch;
  const ProcessResult result =
      run_process({.command = {"sleep", "20"}, .timeout = Seconds(0.1), .joins_our_group = true});
  EXPECT_EQ(result.end, ProcessResult::End::timed_out);
  EXPECT_LT(watch.elapsed().count(), 10);
}

TEST_F(Process, ShowsWholeLinesWhichMayResetTheTimeLeft) {
  ProcessRequest request = shell("printf o; sleep 0.1; printf 'ne\\ntwo\\nthr'; sleep 60");
  std::vector<std::string> lines;
  request.on_line = [&](std::string_view line, Seconds& time_left) {
    lines.emplace_back(line);
    if (line == "two") time_left = Seconds(0.1);
  };
  const Stopwatch watch;
  EXPECT_EQ(run_process(request).end, End::timed_out);
  EXPECT_LT(watch.elapsed().count(), 20);
  EXPECT_THAT(lines, testing::ElementsAre("one", "two"));
}

TEST_F(Process, ThatFloodsIsEnded) {
  const ProcessResult result = run_process({.command = {"yes"}, .output_limit_bytes = 1 << 20});
  EXPECT_EQ(result.end, End::too_much_output);
  EXPECT_LT(result.output.size(), 2U << 20);
}

TEST_F(Process, KeepsTheTailOfItsErrors) {
  const ProcessResult result = run_process(shell("yes | head -c 500000 >&2; echo last >&2"));
  EXPECT_EQ(result.errors.size(), 64U << 10);
  EXPECT_THAT(result.errors, testing::EndsWith("last\n"));
}

TEST_F(Process, TakesItsGrandchildrenWithIt) {
  for (const char* script : {"sleep 60 & echo $!", "yes >&2 & echo $!; sleep 0.1"}) {
    const ProcessResult result = run_process(shell(script));
    EXPECT_TRUE(result.succeeded()) << script;
    EXPECT_TRUE(dies_soon(result.output)) << script;
  }
}

TEST_F(Process, IsKilledByAStop) {
  ProcessRequest request = shell("echo $$; sleep 60");
  std::string pid;
  request.on_line = [&](std::string_view line, Seconds&) {
    pid = line;
    request_stop();
  };
  EXPECT_THROW(run_process(request), Stopped);
  EXPECT_THROW(sleep_unless_stopped(Seconds(60)), Stopped);
  withdraw_stop();
  EXPECT_TRUE(dies_soon(pid));
}

TEST(StopDeathTest, ASignalRequestsAStop) {
  const auto signal_self = [] {
    stop_on_signals();
    std::raise(SIGTERM);
    std::_Exit(stop_requested() ? 0 : 1);
  };
  EXPECT_EXIT(signal_self(), testing::ExitedWithCode(0), "");
}

TEST(StopDeathTest, ASignalOutlastsTheWithdrawalOfOurOwnRequest) {
  const auto signal_meanwhile = [] {
    stop_on_signals();
    request_stop();
    std::raise(SIGTERM);
    withdraw_stop();
    std::_Exit(stop_requested() ? 0 : 1);
  };
  EXPECT_EXIT(signal_meanwhile(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace autokernel
