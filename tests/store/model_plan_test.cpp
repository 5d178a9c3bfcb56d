#include "autokernel/plan/model_plan.hpp"

#include <gmock/gmock.h>

#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

ModelPlan two_part_plan() {
  return {.model = {ModelKind::python, "model.py", "a tiny model", {{"batch", 2}}},
          .step_us = 1250,
          .card = "NVIDIA H100",
          .targets = {{.name = "norm",
                       .target = "rmsnorm",
                       .shapes = {{{{"rows", 4}}, 8, 0.375}, {{{"rows", 1}}, 1, 0.125}},
                       .calls = 9,
                       .share = 0.5},
                      {.name = "mlp",
                       .target = "mlp.py:Mlp",
                       .calls = 4,
                       .share = 0.25,
                       .binding = {{"modules", {"layers.0.mlp"}}}}},
          .untouched = {{"idle", 0.25, "no kernel runs"}},
          .files = {{"mlp.py", "class Mlp: ...\n"}}};
}

TEST(ModelPlanFolder, ReadsBackWhatWasWritten) {
  const TemporaryFolder folder;
  EXPECT_FALSE(is_plan(folder.path()));
  const ModelPlan plan = two_part_plan();
  write_plan(folder.path(), plan);
  for (const fs::path& path : {folder.path(), folder.path() / kPlanFile}) {
    EXPECT_TRUE(is_plan(path));
    EXPECT_EQ(read_plan(path), plan);
  }
  EXPECT_EQ(target_argument("plan", plan.targets[0]), "rmsnorm");
  EXPECT_EQ(target_argument("plan", plan.targets[1]), "plan/mlp.py:Mlp");
  EXPECT_THAT(shape_arguments(plan.targets[0]),
              testing::ElementsAre("rows=4,weight=0.375000", "rows=1,weight=0.125000"));
}

TEST(ModelPlanFolder, NamesTheFieldOfAMistake) {
  const std::vector<std::array<const char*, 3>> mistakes = {
      {R"("format": 1)", R"("format": 2)", "Update autokernel"},
      {R"("name": "mlp")", R"("name": "norm")", "as another is"},
      {R"("name": "mlp")", R"("name": "../mlp")", "targets[1].name cannot name a folder"},
      {R"("mlp.py:Mlp")", R"("../mlp.py")", "targets[1].target is neither"},
      {R"("mlp.py:Mlp")", R"("lost.py")", "lost.py"},
      {R"("rmsnorm")", R"("rmsnrom")", R"(Did you mean "rmsnorm")"},
      {R"("share": 0.5)", R"("share": 50)", "0.25 means 25%"},
      {R"("share": 0.5)", R"("share": 0.9)", "add up to 1.15"},
      {R"("calls": 9.0)", R"("calls": 0)", "targets[0].calls is 0"},
      {R"("time")", R"("money")", "Use one of: time, bytes"}};
  const TemporaryFolder folder;
  write_plan(folder.path(), two_part_plan());
  for (const auto& [right, wrong, message] : mistakes) {
    write_file(folder.path() / kPlanFile, replace_all(plan_text(two_part_plan()), right, wrong));
    EXPECT_THAT([&] { read_plan(folder.path()); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(message)));
  }
}

}  // namespace
}  // namespace autokernel
