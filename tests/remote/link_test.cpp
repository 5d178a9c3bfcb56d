// The real harness on the CPU device, behind launchers that misbehave.
#include "autokernel/judge/judge.hpp"
#include "cli/product.hpp"
#include "src/cli/launcher_flag.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class Launched : public Product {
 protected:
  /// The script gets the worker's command line as its arguments.
  static JudgeOptions behind(const std::string& script) {
    Launcher launcher = parse_launcher("sh -c", "");
    launcher.words.insert(launcher.words.end(), {script, "sh"});
    launcher.programs = {AUTOKERNEL_BINARY_DIR "/autokernel"};
    return {.device = {DeviceId::kCpu}, .launcher = launcher};
  }

  static Target few_heads() {
    return load_target("gqa-attn", {{"q_heads", 2}, {"kv_heads", 2}, {"head_dim", 64}});
  }

  /// Processes and files are known by this folder, as their TMPDIR.
  std::string marker() const {
    fs::create_directories(path("tmp"));
    return "TMPDIR=" + path("tmp").string();
  }

  void expect_nothing_left() const {
    const std::string count = fmt::format("grep -lsF '{}' /proc/*/environ | wc -l", marker());
    for (const Stopwatch watch; output_of(count) != "0\n"; sleep_unless_stopped(Seconds(0.05))) {
      ASSERT_LT(watch.elapsed().count(), 10) << "a process outlived its driver";
    }
    EXPECT_EQ(output_of("ls -A tmp"), "");
  }
};

TEST_F(Launched, AQueueIsNoTimeoutAndBannersArePassedOver) {
  JudgeOptions options = behind(R"(echo '{"result": 1}'; echo '@autokernel {"result": 2}'
      sleep 3; printf 'Welcome\377, with no line feed'; "$@" | sed -u 's/^/0: /; s/$/\r/'; echo Bye)");
  options.launcher->silence_limit = Seconds(2.5);
  EXPECT_TRUE(probe_machine(options).is_cpu);
}

TEST_F(Launched, ALinkThatFallsSilentIsLost) {
  JudgeOptions options = behind(R"("$@" | { head -n 1; cat > /dev/null; sleep 60; })");
  options.launcher->silence_limit = Seconds(0.2);
  EXPECT_THAT([&] { probe_machine(options); }, ThrowsMessage<Error>(HasSubstr("silent for 0.2 s")));
}

TEST_F(Launched, EachFaultOfALauncherIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"echo Connection refused >&2; exit 255", "exit code 255: Connection refused"},
      {R"("$@" < /dev/null)", "ssh's -n"},
      {R"(sleep 60 | "$@" & sleep 60 | "$@")", "--ntasks=1"},
      {R"(echo '@autokernel {"hello": {"version": "9.9", "harness_hash": "f00"}}'; cat)",
       "9.9 (harness f00)"}};
  for (const auto& [script, message] : cases) {
    const JudgeOptions options = behind(script);
    EXPECT_THAT([&] { probe_machine(options); }, ThrowsMessage<Unreachable>(HasSubstr(message)));
  }
}

TEST_F(Launched, NothingIsSentBeforeAWorkerHasGreeted) {
  const JudgeOptions options = behind("timeout 0.3 cat > " + path("heard").string());
  EXPECT_THROW(probe_machine(options), Unreachable);
  EXPECT_EQ(read_file(path("heard")), "");
}

TEST_F(Launched, AKernelThatHangsIsKilledOnTheFarSide) {
  JudgeOptions options = behind(marker() + R"( exec "$@")");
  options.call_timeout = Seconds(1);
  const SourceTree spinning =
      naive_with("  float weights = 0;\n",
                 "  float weights = 0;\n  while (call.q_len > 0) __syncthreads();\n");
  const Verdict verdict = make_judge(few_heads(), options)->check(spinning, 1);
  EXPECT_EQ(verdict.outcome, Outcome::timeout) << verdict.reason;
  expect_nothing_left();
}

TEST_F(Launched, AParentsFailureArrivesAsAValue) {
  const SourceTree wrong = naive_with("rsqrtf(", "2 * rsqrtf(");
  const auto judge = make_judge(few_heads(), behind(R"(exec "$@")"));
  EXPECT_THAT([&] { judge->compare(few_heads().kernels.at("naive"), wrong, 1, {}); },
              testing::Throws<RivalFailure>(testing::Field(
                  &RivalFailure::verdict, testing::Field(&Verdict::outcome, Outcome::incorrect))));
  EXPECT_NE(judge->check(wrong, 1).failing_case, "");
}

TEST_F(Launched, AWorkerStopsWhenItsDriverIsKilled) {
  // As with ssh, no signal reaches the far side: it can only notice that its input has closed.
  write_file(path("far"), "exec 3<&0; " + marker() + R"( setsid "$@" <&3 & wait)");
  write_kernel_folder(
      path("spinning"),
      naive_with("  float weights = 0;\n",
                 "  float weights = 0;\n  while (call.q_len > 0) __syncthreads();\n"));
  output_of(R"sh(autokernel check spinning --device cpu --launcher 'sh far' > log &
      until grep -q Device log && [ -n "$(find tmp -name entry.cu)" ]; do
        kill -0 $! || exit; sleep 0.02
      done
      kill -KILL $!)sh");
  expect_nothing_left();
}

TEST_F(Launched, AnInterruptedCompileLeavesNoFiles) {
  output_of(marker() + R"sh( XDG_CACHE_HOME=$PWD/cache autokernel check naive --device cpu &
      until [ -n "$(find tmp -name 'cc*')" ]; do kill -0 $! || exit; sleep 0.02; done
      kill -TERM $!; wait $!)sh",
            130);
  expect_nothing_left();
}

}  // namespace
}  // namespace autokernel
