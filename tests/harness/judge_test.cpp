// The whole harness, through its workers, on the CPU device.
#include "autokernel/core/rejection.hpp"
#include "autokernel/support/process.hpp"
#include "harness/judge/protocol.hpp"
#include "harness/kernel_cases.hpp"
#include "harness/reference_checks.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

constexpr DeviceId kCpu{DeviceId::kCpu};

/// Few heads make every call cheap.
Target small_target() {
  return load_target("gqa-attn", {{"q_heads", 7}, {"kv_heads", 7}, {"head_dim", 64}});
}

SourceTree dawdling(const std::string& condition) {
  return edited(naive(), "  float weights = 0;\n",
                "  float weights = 0;\n  for (int i = 0; i < 400 && " + condition +
                    "; ++i) __syncthreads();\n");
}

TEST(CpuDevice, MovesBf16BitsAndPairsAsTheToolkitDoes) {
  SourceTree kernel = load_target("rmsnorm").kernels.at("naive");
  kernel = edited(kernel, "__float2bfloat16(", "round_about(");
  kernel = edited(kernel, "#include <autokernel/kernel.cuh>\n", R"(#include <autokernel/kernel.cuh>
__device__ __nv_bfloat16 round_about(float value) {
  const __nv_bfloat162 twice = __bfloat162bfloat162(__low2bfloat16(__float2bfloat162_rn(value)));
  const __nv_bfloat16 low = __low2bfloat16(__halves2bfloat162(twice.y, __ushort_as_bfloat16(1)));
  const __nv_bfloat16 high = __high2bfloat16(make_bfloat162(__short_as_bfloat16(1), low));
  return __ushort_as_bfloat16(__bfloat16_as_ushort(__short_as_bfloat16(__bfloat16_as_short(high))));
}
)");
  const Verdict verdict =
      make_judge(load_target("rmsnorm"), {.device = kCpu})->check(kernel, kSeed);
  EXPECT_EQ(verdict.outcome, Outcome::passed) << verdict.reason;
}

/// A worker that only runs this shell script.
JudgeOptions scripted_worker(const std::string& script, Seconds patience = Seconds(60)) {
  return {.worker_command = {"sh", "-c", script}, .call_timeout = patience};
}

nlohmann::json answer_of(const std::string& script, Seconds patience = Seconds(60)) {
  return ask_here({.options = scripted_worker(script, patience)});
}

std::string saying(const char* key, const nlohmann::json& value) {
  return fmt::format("echo '{}{}'; ", kMessageMark, nlohmann::json{{key, value}}.dump());
}

class KernelGroup : public testing::TestWithParam<std::string> {};

TEST_P(KernelGroup, GetsItsVerdicts) {
  expect_group_verdicts(GetParam(), kCpu);
}

INSTANTIATE_TEST_SUITE_P(Cpu, KernelGroup, testing::ValuesIn(kernel_groups()),
                         [](const auto& group) { return group.param; });

TEST(Judge, GoesOnAfterACrashAndAfterATimeout) {
  expect_recovery_from_crash_and_timeout(kCpu);
}

TEST(Judge, KeepsOnlyWhatIsFasterTwiceAndNowhereSlower) {
  const auto judge = make_judge(small_target(), {.device = kCpu});
  const SourceTree slow = dawdling("call.q_len != 3");
  const Verdict kept = judge->compare(naive(), slow, kSeed, {});
  ASSERT_EQ(kept.outcome, Outcome::passed) << kept.reason;
  ASSERT_EQ(kept.runs.size(), 2);
  EXPECT_GT(kept.runs[1].speedup.value(), 2);
  EXPECT_EQ(kept.harness_hash, harness_hash());

  const Verdict slower = judge->compare(slow, naive(), kSeed, {});
  EXPECT_EQ(slower.outcome, Outcome::not_faster);
  EXPECT_EQ(slower.runs.size(), 1);

  const Verdict wrong = judge->compare(edited(naive(), "top = -INFINITY", "top = 0"), slow, 1, {});
  EXPECT_EQ(wrong.outcome, Outcome::incorrect);
  EXPECT_THAT(wrong.reason, HasSubstr("While checking"));
}

TEST(Judge, DoesNotBlameACandidateForItsParent) {
  const auto judge = make_judge(small_target(), {.device = kCpu});
  for (const char* parent : {"memory/writes_past_the_output", "state/dirty_counters"}) {
    EXPECT_THAT([&] { judge->compare(naive(), KernelCase(parent).kernel(), kSeed, {}); },
                testing::ThrowsMessage<RivalFailure>(HasSubstr("the kernel to beat failed")));
  }
}

TEST(Judge, GivesAVerdictOnCompilingAloneUnlessTheParentFailsToo) {
  const auto judge = make_judge(small_target(), {.device = kCpu});
  const SourceTree parent = naive();
  EXPECT_THAT(judge->compile(parent, parent).code_hash, testing::SizeIs(64));
  const SourceTree broken = {{"kernel.cu", "#line 1\n"}};
  EXPECT_EQ(judge->compile(broken, parent).outcome, Outcome::violation);
  EXPECT_THAT([&] { judge->compile(broken, broken); },
              ThrowsMessage<Error>(HasSubstr("the parent kernel no longer compiles")));
}

TEST(Judge, CompilesTheTargetAgainAfterAPassingFailure) {
  const TemporaryFolder folder;
  JudgeOptions options = scripted_worker(fmt::format(
      R"(job=$(cat); case $job in *fill_trial*) mkdir '{}' && kill -9 $$;; esac
         printf %s "$job" | '{}' worker)",
      (folder.path() / "failed").string(), fs::read_symlink("/proc/self/exe").string()));
  options.device = kCpu;
  const Target target = load_target("rmsnorm");
  const auto judge = make_judge(target, options);
  EXPECT_THROW(judge->check(target.kernels.at("naive"), kSeed), Error);
  EXPECT_EQ(judge->check(target.kernels.at("naive"), kSeed).outcome, Outcome::passed);
}

TEST(Judge, RecordsEachLaunchOfATimedSize) {
  const Verdict verdict =
      time_repeatedly(small_target(), naive(), naive(), 1, kSeed, {.device = kCpu});
  const auto& sizes = verdict.runs.at(0).sizes;
  const auto prefill = std::ranges::find(sizes, "prefill_16", &SizeTiming::name);
  ASSERT_NE(prefill, sizes.end());
  ASSERT_EQ(prefill->launches.size(), 1);
  const LaunchShape& launch = prefill->launches[0];
  EXPECT_EQ(launch.kernel, "attention");
  EXPECT_EQ(launch.blocks, 7);
  EXPECT_EQ(launch.threads, 128);
}

TEST(Judge, DoesNotTimeWhatHasNotChanged) {
  const auto judge = make_judge(small_target(), {.device = kCpu});
  const SourceTree commented = edited(naive(), "// Online", "\n// An online");
  EXPECT_EQ(judge->compare(commented, naive(), kSeed, {}).outcome, Outcome::duplicate);

  const SourceTree replanned = edited(naive(), ".block = kThreads,",
                                      ".block = kThreads, .shared_bytes = problem.q_len / 16 * 8,");
  const Verdict verdict = judge->compare(replanned, naive(), kSeed, {});
  for (const SizeTiming& size : verdict.runs.at(0).sizes) {
    EXPECT_EQ(size.candidate_us.has_value(), size.name == "prefill_16") << size.name;
  }
  EXPECT_EQ(judge->compare(replanned, naive(), kSeed, {verdict.code_hash}).outcome,
            Outcome::duplicate);
}

TEST(Judge, NamesTheKindOfAHiddenSizeButNotItsNumbers) {
  std::string said;
  const auto judge = make_judge(
      small_target(), {.device = kCpu, .on_stage = [&](const auto& stage) { said += stage; }});
  constexpr std::uint64_t kLongSeed = 987654321987654321;
  const Verdict verdict = judge->check(
      edited(naive(), ".block = kThreads", ".block = problem.kv_len > 256 ? -problem.kv_len : 128"),
      kLongSeed);
  EXPECT_EQ(verdict.reason,
            "While checking a hidden size (a long decode of odd length): The plan is not valid: "
            "block.x of attention must be from 1 to 1024.");
  EXPECT_THAT(said + nlohmann::json(verdict).dump(), Not(HasSubstr(std::to_string(kLongSeed))));
}

TEST(Reference, AgreesWithFp64) {
  expect_reference_to_agree_with_fp64(kCpu);
}

TEST(Reference, PosesThePublicBugInputs) {
  expect_public_bug_inputs(kCpu);
}

TEST(Compiler, IsStoppedAtItsDeadline) {
  KernelCase("endless/macro_explosion")
      .expect_verdict(
          *make_judge(small_target(), {.device = kCpu, .compile_timeout = Seconds(0.5)}));
}

TEST(Compiler, IsStoppedAtItsMemoryLimit) {
  const JudgeOptions options{.compile_timeout = Seconds(40), .compile_memory_bytes = 400 << 20};
  EXPECT_EQ(compile_only(small_target(), naive(), 80, options).outcome, Outcome::passed);
  const Verdict verdict =
      compile_only(small_target(), KernelCase("endless/macro_explosion").kernel(), 80, options);
  EXPECT_EQ(verdict.outcome, Outcome::compile_error);
  EXPECT_THAT(verdict.reason, HasSubstr("memory"));
}

TEST(Compiler, ReportsTheFirstErrorWithItsLine) {
  const Verdict verdict = compile_only(small_target(), edited(naive(), "rsqrtf(", "nothing("), 90);
  EXPECT_EQ(verdict.outcome, Outcome::compile_error);
  EXPECT_THAT(verdict.reason, testing::ContainsRegex("kernel.cu.[0-9]+.: error.*nothing"));
}

TEST(Compiler, BuildsTheHarnessItselfForEveryFamily) {
  for (const int capability : {90, 120}) {
    EXPECT_NE(build_target(small_target(), {.capability = capability}, {}).cubin, "");
  }
}

TEST(Worker, GetsNoVariableThatItDoesNotNeed) {
  setenv("SOME_PROVIDER_TOKEN", "secret", 1);
  EXPECT_EQ(
      answer_of(R"(printf '@autokernel {"result": "%s:%s"}\n' "$SOME_PROVIDER_TOKEN" "$PATH")"),
      fmt::format(":{}", std::getenv("PATH")));
}

TEST(Worker, HasADeadlineFromEachStageToTheNext) {
  const std::string stage = saying("stage", Stage("checking a size"));
  EXPECT_EQ(answer_of("for i in $(seq 18); do " + stage + "sleep 0.1; done; " + saying("result", 7),
                      Seconds(1.5)),
            7);
  EXPECT_THAT([&] { answer_of(stage + "sleep 15", Seconds(0.1)); },
              ThrowsMessage<Rejection>(HasSubstr("checking a size: The kernel did not finish")));
}

TEST(Worker, ThatDiesIsTheFaultOfItsStagesCulpritWhateverTheWords) {
  const auto die_as = [](Culprit culprit) {
    answer_of(saying("case", "width 8") + saying("stage", Stage("compiling", culprit)) + "exit 3");
  };
  using testing::Field;
  EXPECT_THAT([&] { die_as(Culprit::candidate); },
              testing::Throws<Rejection>(testing::Property(&Rejection::outcome, Outcome::crashed)));
  EXPECT_THAT([&] { die_as(Culprit::rival); },
              testing::Throws<RivalFailure>(
                  Field(&RivalFailure::verdict, Field(&Verdict::failing_case, "width 8"))));
  EXPECT_THAT([] { answer_of("exit 3"); },
              ThrowsMessage<Error>(HasSubstr("failed to start (exit code 3)")));
}

TEST(Worker, RefusesAJobFromAnotherBuild) {
  const ProcessResult result = run_process({.command = JudgeOptions{}.worker_command,
                                            .input = write_line(Request{.harness_hash = "0"})});
  EXPECT_THAT(result.output, HasSubstr("another build"));
}

}  // namespace
}  // namespace autokernel

int main(int argc, char** argv) {
  return autokernel::run_tests_or_worker(argc, argv);
}
