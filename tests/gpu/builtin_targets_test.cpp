// The built-in targets other than gqa-attn, on a GPU.
#include <regex>

#include "gpu_fixture.hpp"
#include "harness/target_cases.hpp"

namespace autokernel {
namespace {

using BuiltinTarget = GpuWith<std::string>;

TEST_P(BuiltinTarget, PassesHonestKernelsAndRejectsWrongOnes) {
  expect_target_verdicts(GetParam(), kGpu);
}

Verdict self_test_on_gpu(const Target& target) {
  return make_judge(target, {.self_test = true})->check(target.kernels.at("naive"), kSeed);
}

TEST_P(BuiltinTarget, PassesItsSelfTest) {
  const Verdict verdict = self_test_on_gpu(load_target(GetParam()));
  EXPECT_EQ(verdict.outcome, Outcome::passed) << verdict.reason;
}

TEST_P(BuiltinTarget, FailsItsSelfTestWithALooseTolerance) {
  SourceTree files = load_target(GetParam()).files;
  files.at("target.json") = std::regex_replace(
      files.at("target.json"), std::regex(R"("tolerance": [^,}]+)"), R"("tolerance": 0.06)");
  Target loose = parse_target(files, {});
  loose.kernels = shipped_kernels(GetParam());
  EXPECT_THAT(self_test_on_gpu(loose).reason, testing::HasSubstr("tolerance too loose"));
}

using Domain = Gpu;

TEST_F(Domain, RefusesARareTailFaultEveryTime) {
  expect_a_rare_tail_fault_to_be_refused_every_time(kGpu);
}

INSTANTIATE_TEST_SUITE_P(Gpu, BuiltinTarget, testing::ValuesIn(targets_with_cases()), test_name_of);

}  // namespace
}  // namespace autokernel
