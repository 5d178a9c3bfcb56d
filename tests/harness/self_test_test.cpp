// The harness's test of a target, on the CPU device.
#include "kernel_cases.hpp"

namespace autokernel {
namespace {

Verdict self_test_on_cpu(const Target& target, const SourceTree& kernel,
                         std::function<void(const std::string&)> on_stage = {}) {
  return make_judge(
             target,
             {.device = {DeviceId::kCpu}, .on_stage = std::move(on_stage), .self_test = true})
      ->check(kernel, kSeed);
}

using SoundTarget = testing::TestWithParam<std::string>;

TEST_P(SoundTarget, PassesItsSelfTest) {
  const Target target = load_target(GetParam());
  std::vector<std::string> stages;
  const Verdict verdict =
      self_test_on_cpu(target, target.kernels.at("naive"),
                       [&](const std::string& stage) { stages.push_back(stage); });
  EXPECT_EQ(verdict.outcome, Outcome::passed) << verdict.reason;
  EXPECT_THAT(stages, testing::Contains(testing::StartsWith("spoiling the outputs")));
}

INSTANTIATE_TEST_SUITE_P(Each, SoundTarget, testing::ValuesIn(builtin_target_names()),
                         [](const auto& info) { return replace_all(info.param, "-", "_"); });

/// A change to rmsnorm's files.
struct TargetFault {
  const char* name;
  const char* file;
  const char* from;
  const char* to;
  const char* reason;
};

const TargetFault kTargetFaults[] = {
    {"LooseTolerance", "target.json", "0.005", "0.06",
     "tolerance too loose: an output `sum` that is 5% too large"},
    {"ForgetsAnOutput", "target.cu", "relative_error(trial.out[first + column], out)", "0",
     "tolerance too loose: an output `out` of zeros passes."},
    {"IgnoresTheSeed", "target.cu", "trial.seed", "7ULL", "tolerance too loose: a stale output"},
    {"SkipsTheSpotCheck", "target.cu", "error = ak::block_max(error);",
     "error = trial.thorough ? ak::block_max(error) : 0;", "while trial.thorough is false"},
    {"ForgetsTheLastColumns", "target.cu", "error = fmaxf(error, relative_error(trial.out",
     "if (first + column < rows * width / 2) error = fmaxf(error, relative_error(trial.out",
     "quarter 3 of the output `out` may hold anything"},
    {"NeverReachesAFamily", "target.cu", "row) % ak::kFamilies", "row) % 4",
     "as the family `zeros`"},
    {"RunsOutOfFamilies", "target.cu", "row) % ak::kFamilies", "row) + 1",
     "in round 4, compare_outputs() reports no"},
    {"HasNoHardRound", "target.cu", "description.hard_rounds =", "int unused =", "hard_rounds"},
    {"ShapeDisagrees", "target.json", R"(["width"])", R"(["width", 2])",
     "gives weight 0.5 times the bytes"},
    {"DrawsAForbiddenSize", "target.json", R"("multiple_of": 8)", R"("multiple_of": 16)",
     "hidden size smallest: hidden_size() gives a size that is not allowed"},
    {"HidesNothing", "target.cu", "  switch (kind) {", "  return {};\n  switch (kind) {",
     "always gives the same sizes"},
    {"OverrunsAnInput", "target.cu", "if (i < width) trial.weight", "trial.weight",
     "While running the target's fill_inputs() at rows_16"},
};

using FaultyTarget = testing::TestWithParam<TargetFault>;

TEST_P(FaultyTarget, FailsItsSelfTest) {
  const TargetFault& fault = GetParam();
  const Target sound = load_target("rmsnorm");
  const Verdict verdict =
      self_test_on_cpu(parse_target(edited(sound.files, fault.from, fault.to, fault.file), {}),
                       sound.kernels.at("naive"));
  EXPECT_NE(verdict.outcome, Outcome::passed);
  EXPECT_THAT(verdict.reason, testing::HasSubstr(fault.reason));
}

INSTANTIATE_TEST_SUITE_P(Each, FaultyTarget, testing::ValuesIn(kTargetFaults),
                         [](const auto& info) { return info.param.name; });

TEST(SelfTest, RefusesATargetThatCompilesForTheCpuAlone) {
  Target target = load_target("rmsnorm");
  target.files.at("target.cu") += "\nint lacks_the_device_mark() { return 1; }\n";
  EXPECT_THAT([&] { self_test_on_cpu(target, target.kernels.at("naive")); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("does not compile for a GPU")));
}

}  // namespace
}  // namespace autokernel
