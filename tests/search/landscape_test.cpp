// Whether each part of the strategy occurs, and pays beside a search without it at an equal number
// of experiments.
#include "landscape.hpp"

#include <map>

#include "autokernel/store/archive.hpp"
#include "search_fixture.hpp"

namespace autokernel {
namespace {

struct World {
  LandscapeKernel start;
  int experiments = 0;
  double chance_of_harm = 0;
  bool branches = true;
  bool heeds_aim = true;
};

struct Tally {
  double score = 1;  ///< The geometric mean over the seeds, by the kernels' true times.
  std::map<Move, int> tried;
  std::map<Move, int> kept;
  int kept_after_revisit = 0;  ///< On a branch that a revisit opened.
};

Tally explore(const World& world) {
  const int seeds = landscape_seeds();
  const Target target = landscape_target();
  Tally tally;
  for (int seed = 0; seed < seeds; ++seed) {
    const TemporaryFolder folder;
    LandscapeJudge judge(seed);
    LandscapeModel model(seed);
    model.chance_of_harm = world.chance_of_harm;
    model.heeds_aim = world.heeds_aim;
    RunWriter writer(folder.path());
    Lab lab(writer, {{&judge}}, target, {});
    lab.start({{"kernel.cu", world.start.text()}}, "toy");
    search_with_model(lab, {model, "fake"},
                      {.experiments = world.experiments, .branches = world.branches});
    const Times us = LandscapeKernel::in(lab.best_kernel().at("kernel.cu")).us;
    for (int size = 0; size < kLandscapeSizes; ++size)
      tally.score *= std::pow(world.start.us[size] / us[size], 1.0 / (kLandscapeSizes * seeds));
    for (const Experiment& experiment : lab.run().since_baseline().subspan(1)) {
      ++tally.tried[experiment.move];
      tally.kept[experiment.move] += experiment.status == kept ? 1 : 0;
      if (experiment.status == kept && experiment.branch &&
          lab.run().at(*experiment.branch).move == Move::revisit) {
        ++tally.kept_after_revisit;
      }
    }
  }
  fmt::print("{:.3f}x;", tally.score);
  for (const auto& [move, count] : tally.tried)
    fmt::print(" {} {}/{}", to_string(move), tally.kept[move], count);
  fmt::print("; {} kept after a revisit\n", tally.kept_after_revisit);
  return tally;
}

TEST(Landscape, FollowingUpASplitResultSavesItsGain) {
  World world{{{300, 300, 300, 300}, {110, 110, 110, 110}}, 16, 0.7};
  Tally with = explore(world);
  world.branches = false;
  EXPECT_GT(with.score, 1.05 * explore(world).score);
  EXPECT_GT(with.kept[Move::follow_up], 0);
}

TEST(Landscape, NewDesignsGetPastOneThatIsExhausted) {
  World world{{{303, 303, 303, 303}, {300, 300, 300, 300}}, 40};
  Tally with = explore(world);
  world.branches = false;
  EXPECT_GT(with.score, 1.05 * explore(world).score);
  EXPECT_GT(with.kept_after_revisit, 0);
  EXPECT_EQ(with.kept[Move::fresh], 0) << "each is slower at first";
  EXPECT_GT(with.kept[Move::pursue] + with.kept[Move::follow_up], 0);
}

TEST(Landscape, AimingFindsTheSizeThatIsFarFromTheLimit) {
  World world{{{106, 106, 400, 106}, {102, 102, 102, 102}}, 10};
  const double with = explore(world).score;
  world.heeds_aim = false;
  EXPECT_GT(with, 1.05 * explore(world).score);
}

TEST(Landscape, BranchingCostsLittleWhereASingleLineWouldDo) {
  World world{{{200, 200, 200, 200}, {101, 101, 101, 101}}, 20};
  const double with = explore(world).score;
  world.branches = false;
  EXPECT_GT(with, 0.9 * explore(world).score);
}

class Archive : public testing::Test {
 protected:
  Archive() { lab_.start(kernel({200, 200, 200, 200}), "toy"); }

  static SourceTree kernel(const Times& us) {
    return {{"kernel.cu", LandscapeKernel{us, us}.text()}};
  }

  Status submit(const Times& us) {
    Candidate candidate{{.origin = lab_.run().best().id, .kernel = kernel(us)}};
    return lab_.submit(candidate)->status;
  }

  TemporaryFolder folder_;
  Target target_ = landscape_target();
  LandscapeJudge judge_{0};
  RunWriter writer_{folder_.path()};
  Lab lab_{writer_, {{&judge_}}, target_, {}};
};

TEST_F(Archive, HasEachCorrectKernelsTimeAtSizesThatItLeftAlone) {
  EXPECT_EQ(submit({100, 250, 200, 200}), not_faster);
  EXPECT_EQ(submit({200, 200, 160, 200}), kept);
  EXPECT_EQ(submit({200, 200, 160, 400}), not_faster);

  const auto run = read_run(folder_.path()).value();
  const std::vector<ArchivedKernel> archive = archive_of(run);
  ASSERT_EQ(archive.size(), 4);
  const Times over_best = {2, 0.8, 0.8, 1};
  for (int size = 0; size < kLandscapeSizes; ++size)
    EXPECT_NEAR(archive[1].sizes[size].speedup, over_best[size], 0.005);
  EXPECT_THAT(
      split_lines(read_file(folder_.path() / "archive.tsv")).back(),
      testing::MatchesRegex("3\tnot_faster\timprove\t2\t0.84..\t200.00\t200.00\t160.00\t400.00"));
  const Assignment next = next_assignment(run);
  EXPECT_EQ(next.start.draft.move, Move::follow_up);
  EXPECT_EQ(next.start.kernel, kernel({100, 250, 200, 200}));
  EXPECT_EQ(next_assignment(run, {.under_way = {next.start.draft}}).start.draft.move,
            Move::improve);
  EXPECT_THAT(experiment_prompt({run, target_, lab_.best_kernel()}).user,
              testing::ContainsRegex("Other correct kernels.*- 1: .*By size: s0 (1.99|2.00)"));
}

TEST_F(Archive, LosesWhatStemsFromARetractedKernel) {
  submit({150, 200, 200, 200});
  submit({150, 300, 200, 200});
  write_retraction(
      folder_.path(),
      {lab_.run().at(1).source_hash, utc_now(), judge_.card, {.outcome = Outcome::incorrect}});
  const std::vector<ArchivedKernel> archive = archive_of(read_run(folder_.path()).value());
  ASSERT_EQ(archive.size(), 1);
  EXPECT_EQ(archive[0].id, 0);
}

TEST_F(Archive, SaysWhenTheCardsLimitIsNear) {
  EXPECT_EQ(describe_headroom(headroom_of(lab_.run())),
            "about 1.98x is left before the GPU's limit");
  submit({103, 103, 103, 130});
  EXPECT_FALSE(is_near_limit(headroom_of(lab_.run())));
  submit({103, 103, 103, 110});
  EXPECT_THAT(describe_headroom(headroom_of(lab_.run())),
              AllOf(HasSubstr("1.04x"), HasSubstr("unlikely to pay")));
}

}  // namespace
}  // namespace autokernel
