// Types, roles, scalars and overlap, on the CPU device.
#include "autokernel/core/rejection.hpp"
#include "autokernel/measure/self_test.hpp"
#include "harness/in_process.hpp"
#include "harness/measure/domain/twists.hpp"
#include "harness/role_cases.hpp"

namespace autokernel {
namespace {

TEST(Roles, PassTheSelfTestTheChecksAndTiming) {
  const InProcess judge(every_role(), true);
  const LoadedKernel kernel = judge.load(every_role().kernels.at("naive"));
  const auto quietly = [](const Stage&) {};
  self_test(judge.kernels(), kernel, kSeed, quietly);
  EXPECT_LT(judge.check_listed_sizes(kernel), 0.001);
  EXPECT_GT(time_kernels(judge.kernels(), {.candidate = &kernel}, quietly).sizes.at(0).candidate_us,
            0);
}

TEST(Roles, TwistsPassARightKernelAndFindAWrongOne) {
  const Target target = every_role();
  const InProcess judge(target, true);
  const LoadedKernel kernel = judge.load(target.kernels.at("naive"));
  const auto deal_every_twist = [&](std::int64_t fault) {
    const Case size = judge.kernels().public_case({"probe", {9, 48, fault}});
    const ak::Plan plan = kernel.plan_for(size);
    const Workload workload(judge.kernels(), size, 1, plan.scratch_bytes);
    const Workload::Calls calls = workload.record(kernel, plan, 1);
    for (TwistDeck deck(target, {}, kSeed); !deck.has_dealt_all();) {
      const Twist twist = deck.deal(size, 1).front();
      EXPECT_THAT(describe_twist(twist, target), testing::Not(testing::HasSubstr("slots")));
      run_twisted(workload, calls, {.seed = kSeed, .thorough = true, .twist = twist}, target);
    }
  };
  deal_every_twist(0);
  constexpr int kClampsLargeValues = 16;
  EXPECT_THROW(deal_every_twist(kClampsLargeValues), Rejection);
}

TEST(Roles, EachFaultIsRefused) {
  expect_each_role_fault_to_be_refused({DeviceId::kCpu}, true);
}

TEST(Roles, ASelfTestFindsWhatATargetOverlooks) {
  const std::vector<std::array<const char*, 3>> faults = {
      {".unused_bytes = 2 * count", ".unused_bytes = 0", "does not update of `cache` may hold"},
      {"trial.level[2 * i] == floorf(fminf(fmaxf(y, -128), 127))", "true",
       "`level` of zeros passes"},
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

TEST(Roles, ScalesStayInsideTheChosenType) {
  const auto scales_of_v = [](int fp16) {
    return load_target("paged-attn", {{"fp16", fp16}}).tensors.at(2).scales;
  };
  EXPECT_EQ(scales_of_v(0), std::pair(1e-12, 1e12));
  EXPECT_EQ(scales_of_v(1), std::pair(1.0 / 256, 256.0));
}

TEST(Roles, OnlyWeightsMayBeReadEarly) {
  EXPECT_THAT(load_target("q4k-matvec").late_tensors(), testing::ElementsAre("weights", "x", "y"));
  EXPECT_THAT(every_role().late_tensors(), testing::Not(testing::Contains("gain")));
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
