// ggml-matvec with each of its types. The other suites take only the default.
#include <array>

#include "autokernel/judge/judge.hpp"
#include "autokernel/support/process.hpp"
#include "harness/target_cases.hpp"
#include "test_python.hpp"

namespace autokernel {
namespace {

TEST(GgmlMatvec, DecodesEveryTypeAsGgufDoes) {
  if (!test_python_has("gguf")) GTEST_SKIP() << "There is no gguf package. Run scripts/test.";
  const ProcessResult result = run_process(
      {.command = {test_python(), source_folder() / "tests/harness/data/decode_ggml_blocks.py",
                   source_folder() / "harness/targets/ggml-matvec"},
       .environment = environment_where([](auto name) { return name == "PATH"; })});
  EXPECT_TRUE(result.succeeded()) << result.errors;
}

TEST(GgmlMatvec, CompilesTheOtherTypesEachForAnotherCard) {
  for (const auto& [type, capability] : {std::array{2, 80}, {8, 86}, {13, 89}, {14, 120}}) {
    const Target target = load_target("ggml-matvec", {{"type", type}});
    const Verdict verdict = compile_only(target, target.kernels.at("sm80"), capability);
    EXPECT_EQ(to_string(verdict.outcome), "passed") << type << ": " << verdict.reason;
  }
}

TEST(GgmlMatvec, ReadsOnlyWeightsBeforeThePreviousLaunchHasEnded) {
  const Target target = load_target("ggml-matvec");
  const auto outcome_of = [&](const SourceTree& kernel) {
    const JudgeOptions cpu{.device = {DeviceId::kCpu}};
    return to_string(
        time_repeatedly(target, kernel, target.kernels.at("naive"), 1, kSeed, cpu).outcome);
  };
  const SourceTree& kernel = target.kernels.at("sm80");
  EXPECT_EQ(outcome_of(kernel), "passed");
  EXPECT_EQ(outcome_of(edited(kernel, "ptx::griddepcontrol_wait();\n  Span", "Span")), "incorrect");
}

}  // namespace
}  // namespace autokernel
