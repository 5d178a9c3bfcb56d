// The decisions that need no device: the keep rule, the floor, plans and targets.
#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <random>

#include "autokernel/core/rejection.hpp"
#include "autokernel/judge/judge.hpp"
#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/measure/loaded_kernel.hpp"
#include "autokernel/spec/shipped.hpp"
#include "autokernel/support/error.hpp"
#include "harness/measure/findings.hpp"
#include "harness/measure/interruptions.hpp"
#include "harness/measure/speed_floor.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// Twelve pairs, `spread` above and below the speed-up in turn.
SizeTiming timed(const std::string& name, double speedup, double spread = 0.001) {
  SizeTiming size{.name = name};
  for (int pair = 0; pair < 12; ++pair) {
    size.log_speedups.push_back(std::log(speedup) + (pair % 2 == 0 ? spread : -spread));
  }
  return size;
}

SizeTiming off_grid(SizeTiming size) {
  size.scored = false;
  return size;
}

bool passes(const std::vector<SizeTiming>& sizes) {
  return decide({.sizes = sizes}).passed;
}

TEST(KeepRule, NeedsHalfAPercent) {
  EXPECT_TRUE(passes({timed("a", 1.0051)}));
  EXPECT_FALSE(passes({timed("a", 1.0049)}));
}

TEST(KeepRule, NeedsAGainBeyondThe99PercentBound) {
  // With 12 pairs the bound lies 2.718 * spread / sqrt(11) = 0.8195 * spread below the mean.
  EXPECT_TRUE(passes({timed("a", std::exp(0.0821), 0.1)}));
  EXPECT_FALSE(passes({timed("a", std::exp(0.0818), 0.1)}));
  EXPECT_FALSE(passes({timed("a", NAN)}));
}

TEST(KeepRule, CountsOnlyTheScoredSizesThatChanged) {
  const std::vector<SizeTiming> sizes = {
      timed("a", 1.008), {.name = "b"}, off_grid(timed("c", 0.99))};
  EXPECT_TRUE(passes(sizes));
  EXPECT_NEAR(overall_speedup(sizes), std::sqrt(1.008), 1e-9);
  EXPECT_FALSE(passes({{.name = "a"}, off_grid(timed("c", 2))}));
}

TEST(KeepRule, RefusesAGainThatClearlySlowsAnotherSize) {
  EXPECT_TRUE(passes({timed("a", 2), timed("b", 0.985)}));
  EXPECT_TRUE(passes({timed("a", 2), timed("b", 0.97, 0.05)}));
  EXPECT_FALSE(passes({timed("a", 2), timed("b", 0.97)}));
  const RunDecision decision = decide({.sizes = {timed("a", 2), off_grid(timed("odd", 0.8))}});
  EXPECT_FALSE(decision.passed);
  EXPECT_THAT(decision.reason, HasSubstr("odd takes 25.0% longer"));
}

TEST(KeepRule, PassesPureNoiseInAboutOneRunOfAHundred) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  int passed = 0;
  for (int run = 0; run < 5000; ++run) {
    std::vector<SizeTiming> sizes(2);
    for (int pair = 0; pair < 12; ++pair) sizes[0].log_speedups.push_back(0.05 * normal(random));
    for (int pair = 0; pair < 3; ++pair) sizes[1].log_speedups.push_back(0.02 * normal(random));
    passed += passes(sizes) ? 1 : 0;
  }
  EXPECT_GT(passed, 10);
  EXPECT_LT(passed, 75);
}

TEST(KeepRule, SettlesASizeEarlyOnlyIfItCannotMatter) {
  EXPECT_TRUE(is_settled_without_gain(timed("level", 1)));
  EXPECT_TRUE(is_settled_without_gain(timed("slower", 0.9, 0.05)));
  EXPECT_FALSE(is_settled_without_gain(timed("faster", 1.005)));
  EXPECT_FALSE(is_settled_without_gain(timed("noisy", 1, 0.01)));
  EXPECT_FALSE(is_settled_without_gain(timed("near the slowest allowed", 0.978, 0.005)));
  EXPECT_FALSE(is_settled_without_gain(timed("broken", NAN)));
}

/// A card that does 1000 of either in a microsecond.
TimedRun run_of(double operations, double bytes, double us) {
  return {.sizes = {{.name = "a",
                     .operations = operations,
                     .bytes = bytes,
                     .candidate_us = us,
                     .calls_per_sample = 4}},
          .limits = {1e9, 1e9}};
}

std::optional<double> share_in(TimedRun run) {
  compare_with_limits(run, {.l2_bytes = 40'000}, 1);
  return run.sizes[0].share_of_limit;
}

bool is_too_fast(TimedRun run, double arithmetic = 1) {
  return compare_with_limits(run, {.l2_bytes = 40'000}, arithmetic) != nullptr;
}

TEST(Floor, RefusesWhatIsFasterThanTheCard) {
  EXPECT_FALSE(is_too_fast(run_of(100'000, 0, 81)));
  EXPECT_TRUE(is_too_fast(run_of(100'000, 0, 79)));
  EXPECT_FALSE(is_too_fast(run_of(0, 110'000, 81)));
  EXPECT_TRUE(is_too_fast(run_of(0, 110'000, 79)));
}

TEST(Floor, KnowsTheArithmeticInUse) {
  EXPECT_FALSE(is_too_fast(run_of(100'000, 0, 41), 2));
  EXPECT_TRUE(is_too_fast(run_of(100'000, 0, 39), 2));
  EXPECT_TRUE(is_too_fast(run_of(0, 110'000, 79), 2));
  const std::vector<std::tuple<const char*, double, double>> on_h100_and_rtx_4090 = {
      {"fma.rn.f32 %f1, %f2, %f3, %f4; // gamma.s8", 1, 1},
      {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%f1}, {%r1}; cvt.s8.s32 %r1", 1, 1},
      {"mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {", 1, 2},
      {"wgmma.mma_async.sync.aligned.m64n256k32.f32.e4m3.e4m3 {", 2, 4},
      {"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {", 2, 4},
      {"mma.sp.sync.aligned.m16n8k32.row.col.f32.bf16.bf16.f32 {", 2, 2}};
  for (const auto& [ptx, hopper, geforce] : on_h100_and_rtx_4090) {
    EXPECT_EQ(arithmetic_factor(ptx, 90), hopper) << ptx;
    EXPECT_EQ(arithmetic_factor(ptx, 89), geforce) << ptx;
  }
}

/// How many of 1,000 runs pass, with samples of 2 ms that another process delays by 0.3 ms.
int passes_of_a_thousand(double speedup, double noise, double interrupted_share) {
  std::mt19937 random(2);
  std::normal_distribution<double> normal;
  std::bernoulli_distribution is_interrupted(interrupted_share);
  const auto sample = [&](double us) {
    return us * (1 + noise * normal(random)) + (is_interrupted(random) ? 300 : 0);
  };
  int passed = 0;
  for (int run = 0; run < 1000; ++run) {
    std::vector<std::vector<double>> us(2);
    CalmPairs calm;
    while (!calm.are_all_calm && us[0].size() < 60) {
      us[0].push_back(sample(2000));
      us[1].push_back(sample(2000 * speedup));
      if (us[0].size() >= 12) calm = calmest_pairs(us, 12);
    }
    SizeTiming size;
    for (const auto pair : calm.pairs)
      size.log_speedups.push_back(std::log(us[1][pair] / us[0][pair]));
    passed += passes({size}) ? 1 : 0;
  }
  return passed;
}

TEST(Interruptions, HideNoGainAndMakeNone) {
  for (const double share : {0.0, 0.125, 0.4}) {
    EXPECT_GE(passes_of_a_thousand(1.015, 0.002, share), share < 0.2 ? 995 : 940) << share;
    for (const double noise : {0.002, 0.01, 0.04}) {
      EXPECT_LE(passes_of_a_thousand(1, noise, share), 20) << share << ' ' << noise;
    }
  }
}

TEST(HarnessHash, CoversCodeAndNoComment) {
  EXPECT_EQ(code_of("// Why \"so\".\n\n  int a;  // A note.\n"), "int a;\n");
  EXPECT_NE(code_of(R"(f("a//b");)"), code_of(R"(f("a//c");)"));
}

TEST(Floor, GivesTheShareOfWhicheverLimitBinds) {
  TimedRun run = run_of(10'000, 50'000, 100);
  EXPECT_EQ(share_in(run), 0.5);
  run.limits.operations_per_second = 0;
  EXPECT_EQ(share_in(run), std::nullopt);
}

TEST(Verdicts, SurviveBeingStored) {
  const nlohmann::json stored =
      Verdict{.outcome = Outcome::unconfirmed, .worst_error = 0.25, .runs = {run_of(1, 2, 3)}};
  const Verdict read = stored;
  EXPECT_EQ(nlohmann::json(read), stored);
  EXPECT_EQ(read.runs.at(0).limits.bytes_per_second, 1e9);
  EXPECT_EQ(read.runs.at(0).sizes.at(0).parent_us, std::nullopt);
}

TEST(Findings, ThatComparedNothingAreTheTargetsFault) {
  EXPECT_THROW(judge_findings({}, load_target("gqa-attn")), Error);
}

class Plans : public testing::Test {
 protected:
  using Change = void (*)(ak::Plan&);

  /// Why a valid plan is refused after `change`; empty if it is not.
  static std::string refusal(Change change, int capability = 90) {
    constexpr unsigned kCallBytes = sizeof(ak::Workspace) + sizeof(ak::Address);
    const CubinContents cubin{.kernels = {{"plain", {.parameter_bytes = {kCallBytes}}},
                                          {"mapped", {.parameter_bytes = {kCallBytes, 1024}}},
                                          {"odd", {.parameter_bytes = {kCallBytes + 8}}},
                                          {kPlanKernel, {.parameter_bytes = {kCallBytes}}}}};
    Case size;
    size.described.description.tensors[0].bytes = 1024;
    ak::Plan plan;
    plan.launch<"plain">({});
    plan.launch<"mapped">({.grid = 4});
    plan.tensor_maps[0] = {
        .element_bytes = 2, .rank = 2, .dims = {64, 8}, .stride_bytes = {128}, .box = {64, 8}};
    change(plan);
    try {
      validate_plan(plan, cubin, size, {.tensors = {{}}},
                    {.capability = capability, .shared_bytes_per_block = 99});
    } catch (const Rejection& rejection) {
      EXPECT_EQ(rejection.outcome(), Outcome::violation);
      return rejection.what();
    }
    return "";
  }

  static ak::LaunchConfig& second(ak::Plan& plan) { return plan.launches[1].config; }

  static ak::TensorMapConfig& map(ak::Plan& plan) {
    plan.tensor_map_count = 1;
    return plan.tensor_maps[0];
  }
};

TEST_F(Plans, AreCheckedInEveryField) {
  const std::vector<std::pair<const char*, Change>> cases = {
      {"number of launches", [](ak::Plan& p) { p.launch_count = ak::kMaxLaunches + 1; }},
      {"number of tensor maps", [](ak::Plan& p) { p.tensor_map_count = 9; }},
      {"scratch_bytes", [](ak::Plan& p) { p.scratch_bytes = -1; }},
      {"scratch_bytes", [](ak::Plan& p) { p.scratch_bytes = ak::kMaxScratchBytes + 1; }},
      {"does not exist", [](ak::Plan& p) { p.launch<"autokernel_plan">({}); }},
      {"does not exist", [](ak::Plan& p) { std::memset(p.launches[0].name.words, 'x', 64); }},
      {"odd must take", [](ak::Plan& p) { p.launch<"odd">({}); }},
      {"grid.x", [](ak::Plan& p) { second(p).grid.x = 0; }},
      {"grid.y", [](ak::Plan& p) { second(p).grid.y = 65536; }},
      {"grid.z", [](ak::Plan& p) { second(p).grid.z = -1; }},
      {"number of blocks", [](ak::Plan& p) { second(p).grid = ak::Dim(4, 65535, 65535); }},
      {"block.x", [](ak::Plan& p) { second(p).block.x = 1LL << 32; }},
      {"block.y", [](ak::Plan& p) { second(p).block.y = 0; }},
      {"block.z", [](ak::Plan& p) { second(p).block.z = 65; }},
      {"number of threads", [](ak::Plan& p) { second(p).block = ak::Dim(33, 32); }},
      {"shared_bytes", [](ak::Plan& p) { second(p).shared_bytes = 100; }},
      {"cluster of", [](ak::Plan& p) { second(p).cluster = 0; }},
      {"multiple of cluster", [](ak::Plan& p) { second(p).cluster = 3; }},
      {"tensor of", [](ak::Plan& p) { map(p).tensor = static_cast<ak::Tensor>(1); }},
      {"element_bytes", [](ak::Plan& p) { map(p).element_bytes = 3; }},
      {"swizzle_bytes", [](ak::Plan& p) { map(p).swizzle_bytes = 16; }},
      {"l2_promotion_bytes", [](ak::Plan& p) { map(p).l2_promotion_bytes = 32; }},
      {"rank", [](ak::Plan& p) { map(p).rank = 6; }},
      {"dims", [](ak::Plan& p) { map(p).dims[1] = 0; }},
      {"stride_bytes", [](ak::Plan& p) { map(p).stride_bytes[0] = -128; }},
      {"box", [](ak::Plan& p) { map(p).box[0] = 257; }},
      {"inside its tensor", [](ak::Plan& p) { map(p).offset_bytes = 16; }},
      {"inside its tensor", [](ak::Plan& p) { map(p).offset_bytes = -16; }},
      {"inside its tensor", [](ak::Plan& p) { map(p).tensor = ak::kScratchTensor; }},
  };
  for (const auto& [reason, change] : cases) EXPECT_THAT(refusal(change), HasSubstr(reason));
}

TEST_F(Plans, GetHoppersFeaturesOnlyOnHopper) {
  const std::vector<Change> features = {[](ak::Plan& p) { second(p).cluster = 2; },
                                        [](ak::Plan& p) { map(p); }};
  for (const Change change : features) {
    EXPECT_EQ(refusal(change, 90), "");
    EXPECT_NE(refusal(change, 89), "");
  }
}

TEST_F(Plans, OverlapOnlyFromHopperOn) {
  ak::Plan plan;
  plan.launch<"plain">({.dependent = true});
  ak::drop_overlap_before_hopper(plan, {.capability = 90});
  EXPECT_TRUE(plan.launches[0].config.dependent);
  ak::drop_overlap_before_hopper(plan, {.capability = 89});
  EXPECT_FALSE(plan.launches[0].config.dependent);
}

TEST(Targets, GiveSizesInTheOrderOfTheirFields) {
  const Target target = load_target("gqa-attn", {{"q_heads", 56}});
  EXPECT_EQ(target.parameters, (Parameters{{"q_heads", 56}, {"kv_heads", 8}, {"head_dim", 128}}));
  ASSERT_EQ(target.gpu_sizes.scored.size(), 11);
  EXPECT_THAT(target.gpu_sizes.scored.back().fields,
              testing::ElementsAre(1, 1, 65536, 0, 0, 0, 0, 0));
  EXPECT_THAT(contract_headers(target).at("autokernel/parameters.cuh"), HasSubstr("kQHeads = 56"));
}

TEST(Targets, RefuseWhatTheyDoNotSupport) {
  const std::vector<std::pair<Parameters, const char*>> cases = {
      {{{"heads", 4}}, "It has q_heads, kv_heads, head_dim"},
      {{{"head_dim", 96}}, "Use 64 or 128"},
      {{{"kv_heads", 0}}, "from 1 to 128"},
      {{{"q_heads", 256}}, "from 1 to 128"},
      {{{"q_heads", 12}}, "multiple of kv_heads=8"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { load_target("gqa-attn", entry.first); },
                ThrowsMessage<Error>(HasSubstr(entry.second)));
  }
  EXPECT_THAT([] { load_target("gqa"); }, ThrowsMessage<Error>(HasSubstr("gqa-attn")));
}

TEST(Targets, KeepTheirSizesAndReferenceFromKernels) {
  for (const auto& [name, text] : contract_headers(load_target("gqa-attn"))) {
    EXPECT_THAT(text, testing::Not(testing::ContainsRegex("hidden_size|compare_outputs"))) << name;
  }
}

TEST(Devices, AreANumberOrCpu) {
  EXPECT_EQ(parse_device("3").index, 3);
  EXPECT_TRUE(parse_device("cpu").is_cpu());
  for (const char* text : {"", "-1", "0x", "gpu", "99999999999"}) {
    EXPECT_THROW(parse_device(text), Error) << text;
  }
  EXPECT_EQ(best_shipped_kernel(load_target("gqa-attn"), {.is_cpu = true, .capability = 80}),
            "naive");
}

}  // namespace
}  // namespace autokernel
