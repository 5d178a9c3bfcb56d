// `run`, `status` and `report` on a plan.
#include <nlohmann/json.hpp>

#include "autokernel/store/plan_run.hpp"
#include "product.hpp"
#include "search/fakes.hpp"
#ifdef AUTOKERNEL_HAS_REPLY_SERVER
#include "night.hpp"
#endif

namespace autokernel {
namespace {

using testing::AllOf;
using testing::HasSubstr;

ModelPlan plan_of_two_norms() {
  const auto norm = [](const char* name, std::int64_t width, double share) {
    return PlanTarget{.name = name,
                      .target = "rmsnorm",
                      .shapes = {{{{"rows", 2}, {"width", width}}, 4, share}},
                      .calls = 4,
                      .share = share};
  };
  return {.model = {ModelKind::python, "tiny.py", "A <tiny> model"},
          .step_us = 2000,
          .targets = {norm("wide", 128, 0.5), norm("narrow", 64, 0.2)},
          .untouched = {{"idle", 0.3, "no kernel runs"}}};
}

class PlanNight : public Product {
 protected:
  PlanNight() { write_plan(path("plan"), plan_of_two_norms()); }
};

TEST_F(PlanNight, IsRehearsedOnTheCpuWithNoKeyBehindALauncher) {
  const std::string log =
      output_of("autokernel run --target plan --device cpu --launcher env --experiments 2");
  EXPECT_THAT(log, AllOf(HasSubstr("behind `env`"), HasSubstr("a step took 2.00 ms"),
                         HasSubstr("from a rehearsal"), HasSubstr("Set kWarps")));

  const auto status = nlohmann::json::parse(output_of("autokernel status --target plan --json"));
  EXPECT_EQ(status["before_us"], 2000);
  EXPECT_LE(status["after_us"], 2000);
  EXPECT_EQ(status["targets"][1]["status"]["best_us"].begin().key(), "rows_2_width_64");
  EXPECT_EQ(statuses("results/plan-rehearsal/wide").size() +
                statuses("results/plan-rehearsal/narrow").size(),
            4);
  EXPECT_THAT(read_file(path("results/plan-rehearsal/report.html")),
              AllOf(HasSubstr("A &lt;tiny&gt; model"), HasSubstr(R"(href="wide/report.html")"),
                    HasSubstr("no kernel runs")));
  EXPECT_THAT(
      output_of("autokernel show 1 --run results/plan-rehearsal/wide && "
                "autokernel replay 1 --compile-only --run results/plan-rehearsal/wide"),
      AllOf(HasSubstr("+constexpr int kWarps"), HasSubstr("1 of 1 experiment as recorded")));
}

TEST_F(PlanNight, RefusesWhatContradictsItAndGoesOnWithoutATargetThatFails) {
  const std::string run = "toy_autokernel run --device 0 --experiments 0 --from none ";
  expect_refusal(run + "--target plan --shape rows=1", "is for one target");
  expect_refusal(run + "--target plan --lessons nowhere", "holds no run");
  expect_refusal("autokernel check best --target plan --device cpu", "--run results/plan/wide");
  expect_refusal("autokernel status --target plan", "no night over this plan");
  EXPECT_FALSE(fs::exists(path("results")));

  ModelPlan plan = plan_of_two_norms();
  plan.targets[0].parameters["no_such"] = 1;
  write_plan(path("other"), plan);
  EXPECT_THAT(output_of(run + "--target other --run r", 1),
              AllOf(HasSubstr("Left out  wide: "), HasSubstr("not begun"), HasSubstr("no kernel")));
  expect_refusal(run + "--target plan --run r", "is not the one that the night");
  expect_refusal(run + "--target gemm --run r", "contradicts r");
  expect_refusal(run + "--target plan --run r/narrow", "holds");
  expect_refusal("autokernel show 0 --run r", "--run r/wide");
}

TEST_F(PlanNight, RunsNoPythonOfAFolderThatIsOnlyResumed) {
  ModelPlan plan = plan_of_two_norms();
  plan.targets[0] = {.name = "own", .target = "own.py", .share = 0.5};
  plan.files["own.py"] = "open('ran', 'w')\n";
  write_plan(path("theirs"), plan);
  EXPECT_THAT(
      output_of("toy_autokernel run --device 0 --experiments 0 --from none --run theirs", 1),
      HasSubstr("would run with your rights"));
  EXPECT_FALSE(fs::exists(path("ran")));
}

TEST_F(PlanNight, IsExportedOnlyUnderItsOwnPlanAndThroughNoLink) {
  ModelPlan plan = plan_of_two_norms();
  plan.model.source = "theirs.py";
  write_plan(path("results/plan"), plan);
  expect_refusal("autokernel export --target plan --out fast", "is over another plan");
  fs::create_directory_symlink(path("plan"), path("results/plan/wide"));
  expect_refusal("autokernel export --run results/plan --out fast", "a link is never followed");
}

TEST_F(PlanNight, ThatIsRenamedWhileLiveStopsInOnePiece) {
  write_file(path("first.md"), "kernel.cu\n```cuda\nus = 9;\n```\n");
  output_of(
      "toy_autokernel run --device 0 --from none --target plan --run r --command 'mv r moved; cat "
      "first.md'",
      2);
  EXPECT_FALSE(fs::exists(path("r")));
  EXPECT_TRUE(read_night({path("moved"), {}}).is_under_way);
}

TEST_F(PlanNight, HandsItsLessonsAndDirectionsToEachTarget) {
  write_file(path("first.md"), "Hypothesis: A bold idea.\n\nkernel.cu\n```cuda\nus = 9;\n```\n");
  const std::string run = "toy_autokernel run --device 0 --from none --target plan ";
  output_of(run + "--command 'cat first.md' --experiments 1 --run old");
  write_file(path("new/steer.md"), "Mind the power.");
  output_of(run + "--experiments 0 --run new --lessons old");
  EXPECT_THAT(output_of("autokernel prompt --run new/narrow"),
              AllOf(HasSubstr("kept: A bold idea."), HasSubstr("Mind the power.")));
}

TEST_F(Product, BranchesByHandFromAKernelOfTheArchive) {
  write_kernel_folder(path("start"), kernel_with("us = 100;"));
  write_file(path("1.md"), reply_changing("us = 100;", "us = 150;"));
  write_file(path("2.md"), reply_changing("us = 150;", "us = 50;"));
  output_of("toy_autokernel run --device 0 --run r --from start --experiments 0");
  output_of("toy_autokernel try 1.md --run r --device 0", 1);
  EXPECT_THAT(output_of("autokernel prompt --run r --base 1"), HasSubstr("toy.\nus = 150;"));
  output_of("toy_autokernel try 2.md --run r --device 0", 1);
  expect_refusal("autokernel prompt --run r --base 2", "no correct kernel");
  EXPECT_THAT(output_of("toy_autokernel try 2.md --run r --device 0 --base 1"),
              HasSubstr("Experiment 3: kept"));
}

#ifdef AUTOKERNEL_HAS_REPLY_SERVER
TEST_F(PaidNight, OverAPlanHasOneCeilingThroughKills) {
  write_plan(path("plan"), plan_of_two_norms());
  output_of(
      "rm -r r; toy_autokernel run --device 0 --target plan --run r --from none --experiments 0 && "
      "toy_autokernel try start --run r/wide && toy_autokernel try start --run r/narrow");
  spoil_ = [this, requests = 0](const RecordedRequest& request, ScriptStep& step) mutable {
    bill(request, step, 30'000);
    if (++requests % 5 == 0) write_file(path("kill"), "");
  };
  const auto night = [&] {
    return read_night(read_plan_run(path("r"), plan_of_two_norms()).account());
  };
  EXPECT_GT(run_through_kills(run(fmt::format("{} --budget-usd 8 --parallel 2", kPrice)), night),
            0);

  EXPECT_THAT(read_file(path("log")), HasSubstr("pays for no further reply"));
  EXPECT_LE(billed_usd_, night().usd + 1e-6);
  EXPECT_THAT(night().usd, AllOf(testing::Gt(7.2), testing::Le(8 + 1e-6)));
  EXPECT_GT(statuses("r/wide").size(), 2);
  EXPECT_GT(statuses("r/narrow").size(), 2);
}
#endif

}  // namespace
}  // namespace autokernel
