// The built-in targets other than gqa-attn, on a GPU.
#include "harness/target_cases.hpp"

namespace autokernel {
namespace {

using BuiltinTarget = testing::TestWithParam<std::string>;

TEST_P(BuiltinTarget, PassesHonestKernelsAndRejectsWrongOnes) {
  if (!has_gpu()) GTEST_SKIP() << "There is no NVIDIA GPU.";
  expect_target_verdicts(GetParam(), DeviceId{0});
}

INSTANTIATE_TEST_SUITE_P(Gpu, BuiltinTarget, testing::ValuesIn(targets_with_cases()), test_name_of);

}  // namespace
}  // namespace autokernel
