#include "autokernel/spec/scored_shapes.hpp"

#include <random>

#include "autokernel/judge/keep_rule.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "harness/kernel_cases.hpp"

namespace autokernel {
namespace {

Target shaped(const std::string& name, const std::vector<std::string>& shapes) {
  Target target = load_target(name);
  set_shapes(target, shapes);
  return target;
}

TEST(ScoredShapes, ReplaceTheTargetsOwnAndTravelWithItsFiles) {
  const Target target =
      shaped("rmsnorm", {" width = 1536, rows=5,weight=2.5,", "rows=7,width=896"});
  EXPECT_TRUE(equals_a_builtin(target));
  EXPECT_NE(hash_target(target), hash_target(load_target("rmsnorm")));
  for (const Target& copy : {target, parse_target(target.files, {})}) {
    for (const SizeSet& sizes : {copy.gpu_sizes, copy.cpu_sizes}) {
      ASSERT_EQ(sizes.scored.size(), 2);
      EXPECT_EQ(sizes.scored[0].name, "rows_5_width_1536");
      EXPECT_THAT(sizes.scored[0].fields, testing::ElementsAre(5, 1536));
      EXPECT_EQ(sizes.scored[0].weight, 2.5);
      EXPECT_EQ(sizes.replaced.front().name, "rows_1");
    }
    EXPECT_TRUE(copy.cpu_sizes.off_grid.empty()) << "its one size is scored now";
  }
}

TEST(ScoredShapes, MistakesAreNamed) {
  const std::vector<std::pair<std::vector<std::string>, const char*>> mistakes = {
      {{"row=5"}, "Did you mean"},
      {{"rows"}, "NAME=VALUE"},
      {{"rows=5x"}, "a whole number for rows"},
      {{"rows=99999999999999999999"}, "a whole number for rows"},
      {{"rows=0"}, "rows must be at least 1"},
      {{"width=12"}, "a multiple of 8"},
      {{"rows=1,rows=2"}, "sets rows twice"},
      {{"rows=1,weight=0"}, "for weight"},
      {{"rows=1,weight=nan"}, "for weight"},
      {{"weight=2"}, "sets no size"},
      {{"rows=2", "rows=2,width=4096"}, "twice"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { shaped("rmsnorm", mistake.first); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(mistake.second)));
  }
  EXPECT_THAT([] { shaped("gqa-attn", {"head_dim=64"}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("Use --set head_dim=")));
}

TEST(ScoredShapes, AnyTextIsRefusedOrReadsBackTheSame) {
  const std::array words = {"rows=", "width=", "weight=", "8", "16", ".5",
                            "e3",    ",",      ",",       " ", "-"};
  const Target plain = load_target("rmsnorm");
  std::mt19937 dice(kSeed);
  int accepted = 0;
  for (int i = 0; i < 1000; ++i) {
    std::string text = "rows=";
    for (unsigned left = dice() % 6; left > 0; --left) text += words[dice() % words.size()];
    Target target = plain;
    try {
      set_shapes(target, {text});
    } catch (const Error&) {
      continue;
    }
    ++accepted;
    EXPECT_EQ(parse_target(target.files, {}).files, target.files) << text;
  }
  EXPECT_GT(accepted, 20);
}

TEST(ScoredShapes, WeightsDecideBetweenAGainAndALoss) {
  TimedRun run{.sizes = {{.name = "gains", .log_speedups = {0.0099, 0.01, 0.0101}},
                         {.name = "loses", .log_speedups = {-0.0099, -0.01, -0.0101}}}};
  EXPECT_FALSE(decide(run).passed);
  run.sizes[0].weight = 9;
  EXPECT_TRUE(decide(run).passed);
  EXPECT_NEAR(overall_speedup(run.sizes), std::exp(0.008), 1e-9);
}

TEST(ScoredShapes, OneThatTheTargetRulesOutIsRefused) {
  const auto judge =
      make_judge(shaped("gqa-attn", {"q_len=9,kv_len=8"}), {.device = {DeviceId::kCpu}});
  EXPECT_THAT(
      [&] { judge->check(naive(), kSeed); },
      testing::ThrowsMessage<Error>(testing::HasSubstr("does not allow the shape q_len_9")));
}

}  // namespace
}  // namespace autokernel
