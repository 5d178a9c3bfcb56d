// From `profile` to a patched model. The scripts in models/ have the calls.
#include "autokernel/plan/model_plan.hpp"
#include "cli/product.hpp"
#include "warm_python.hpp"

namespace autokernel {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class Models : public Product {
 protected:
  void SetUp() override {
    if (!test_python_has("transformers")) GTEST_SKIP() << "needs transformers; see scripts/test";
    fs::copy(AUTOKERNEL_SOURCE_DIR "/tests/export/models", path("."), fs::copy_options::recursive);
  }
};

TEST_F(Models, ALlamaGoesThroughTheThreeCommands) {
  const WarmPython python("transformers.models.llama.modeling_llama");
  const std::string on_cpu = " --device cpu --python " + python.path();
  EXPECT_THAT(output_of("autokernel profile llama.json --prompt-tokens 6 --new-tokens 4 "
                        "--launcher env --out plan" +
                        on_cpu),
              AllOf(HasSubstr("Decode: 3 x"), HasSubstr("Of limit"), HasSubstr("idle")));
  ModelPlan plan = read_plan(path("plan"));
  const auto named = [&](const std::string& name) {
    return std::ranges::find(plan.targets, name, &PlanTarget::name);
  };
  ASSERT_EQ(plan.targets.size(), 5);
  EXPECT_EQ(named("decoder-layer")->calls, 6);
  EXPECT_EQ(named("decoder-layer")->shapes.at(0).fields.at("intermediate"), 48);

  // Each part takes seconds, so the night has two. on_gpu.sh has them all.
  PlanTarget head = *named("output-head");
  plan.targets = {*named("decoder-layer"), *named("prefill-norm")};
  write_plan(path("plan"), plan);
  const std::string night =
      output_of("autokernel run --target plan --experiments 0 --no-peers" + on_cpu);
  output_of("autokernel try rms_norm --run results/plan-rehearsal/prefill-norm --allow-host-code");
  // The night ends with a command, which must export what was rehearsed.
  const std::string suggested = split_lines(trim(night)).back();
  ASSERT_THAT(suggested, testing::StartsWith("Export "));
  output_of(suggested.substr(suggested.find(' ')) + " --no-bench && mv fast a");

  head.parameters["fp16"] = 1;
  plan.targets = {*named("decoder-layer"), head};
  for (const char* name : {"fp16", "bias", "qk_norm"}) plan.targets[0].parameters[name] = 1;
  write_plan(path("qwen"), plan);
  output_of("autokernel export --target qwen --name fast_qwen --rehearsal --no-bench --out b");
  output_of(
      "for it in a b; do cmake -S $it -B $it/build && cmake --build $it/build -j2 || exit; done; "
      "PYTHONPATH=a:b:" AUTOKERNEL_SOURCE_DIR "/src/torch " +
      python.path() + " -m unittest check_generate check_profile");
}

TEST_F(Models, ProfileRefusesFlagsThatDoNotFit) {
  expect_refusal("autokernel profile none.json", "none.json is not there");
  expect_refusal("autokernel profile meta-llama/Llama", "hf download");
  expect_refusal("autokernel profile llama.json --set batch=2", "Use --batch");
  expect_refusal("autokernel profile network.py --batch 2", "--set batch=8");
  expect_refusal("autokernel profile llama.json --dtype int8", "Use bfloat16");
  expect_refusal("autokernel profile llama.json --new-tokens 0", "--new-tokens");
}

TEST_F(Models, ExportMissesAMovedModelAtOnce) {
  write_plan(path("plan"), {.model = {ModelKind::python, "gone.py:model", "a model"},
                            .targets = {{.name = "norm", .target = "rmsnorm", .calls = 1}}});
  expect_refusal("autokernel export --target plan --rehearsal --out fast", "in plan/plan.json");
}

}  // namespace
}  // namespace autokernel
