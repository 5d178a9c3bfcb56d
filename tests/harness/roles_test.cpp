// Types, roles, scalars and overlap, on the CPU device.
#include "harness/role_cases.hpp"

namespace autokernel {
namespace {

TEST(Roles, PassTheSelfTestAndABench) {
  expect_every_role_to_pass({DeviceId::kCpu});
}

TEST(Roles, EachFaultIsRefused) {
  expect_each_role_fault_to_be_refused({DeviceId::kCpu}, true);
}

TEST(Roles, ASelfTestFindsWhatATargetOverlooks) {
  const std::vector<std::array<const char*, 3>> faults = {
      {".unused_bytes = 2 * count", ".unused_bytes = 0", "does not update of `cache` may hold"},
      {"trial.level[i] == floorf(fminf(fmaxf(y, -128), 127))", "true", "`level` of zeros passes"},
  };
  const Target sound = every_role();
  for (const auto& [from, to, reason] : faults) {
    const Target target = parse_target(edited(sound.files, from, to, "target.cu"), {});
    const auto judge = make_judge(target, {.device = {DeviceId::kCpu}, .self_test = true});
    EXPECT_THAT(judge->check(sound.kernels.at("naive"), kSeed).reason, testing::HasSubstr(reason));
  }
}

TEST(Roles, AParameterChoosesAType) {
  EXPECT_EQ(every_role({{"fp16", 0}}).tensors.front().dtype.name, "bf16");
  EXPECT_EQ(every_role({{"fp16", 1}}).tensors.front().dtype.name, "f16");
}

TEST(Roles, AnIndexIsNeverTwisted) {
  EXPECT_FALSE(every_role().tensors.at(2).scales);
}

TEST(Roles, MistakesInTheSignatureAreNamed) {
  const std::vector<std::array<const char*, 3>> mistakes = {
      {R"("role": "index")", R"("role": "indices")", "Use one of: input, weight, index"},
      {R"("role": "index")", R"("role": "index", "scales": [1, 2])", "cannot apply to an index"},
      {R"("role": "index")", R"("role": "index", "output": true)", "says again"},
      {R"(["width * 2", 1])", "[1]", "one stride for each dimension"},
      {R"(["bf16", "f16"])", R"(["bf16"])", "has none for fp16=1"},
      {R"("parameter": "fp16")", R"("parameter": "half")", "names no parameter"},
      {"[-3, 3]", "[1, 3]", "with the default between them"},
      {R"("factor", "type": "f32")", R"("factor", "type": "f16")", "is no type for a scalar"},
      {R"("name": "bias")", R"("name": "gain")", "already in use"},
      {R"("name": "gain")", R"("name": "before")", "already in use"},
  };
  for (const auto& mistake : mistakes) {
    const SourceTree files = edited(every_role().files, mistake[0], mistake[1], "target.json");
    EXPECT_THAT([&] { parse_target(files, {}); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(mistake[2])));
  }
}

}  // namespace
}  // namespace autokernel
