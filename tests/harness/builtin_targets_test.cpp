// The built-in targets other than gqa-attn, on the CPU device.
#include "autokernel/harness/build.hpp"
#include "harness/target_cases.hpp"

namespace autokernel {
namespace {

using BuiltinTarget = testing::TestWithParam<std::string>;

TEST_P(BuiltinTarget, PassesHonestKernelsAndRejectsWrongOnes) {
  expect_target_verdicts(GetParam(), DeviceId{DeviceId::kCpu});
}

TEST_P(BuiltinTarget, CompilesForHopperWithNoSpillOrSerialisedProduct) {
  const Target target = load_target(GetParam());
  EXPECT_NE(build_target(target, {.capability = 90}, {}).cubin, "");
  for (const auto& [name, kernel] : honest_kernels(GetParam())) {
    const Verdict verdict = compile_only(target, kernel, 90);
    EXPECT_EQ(to_string(verdict.outcome), "passed") << name << ": " << verdict.reason;
    EXPECT_THAT(verdict.compiler_log, testing::HasSubstr(" 0 bytes spill")) << name;
    EXPECT_THAT(verdict.compiler_log,
                testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes (spill|stack)|C75")))
        << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, BuiltinTarget, testing::ValuesIn(targets_with_cases()), test_name_of);

}  // namespace
}  // namespace autokernel
