#include "autokernel/plan/model_plan.hpp"
#include "product.hpp"
#include "store/gguf_file.hpp"

namespace autokernel {
namespace {

using ProfileOfGguf = Product;

TEST_F(ProfileOfGguf, PrintsTheRankingAndWritesThePlanOnce) {
  llama3_q4_k_m().save(path("model.gguf"));
  EXPECT_THAT(output_of("autokernel profile model.gguf --out plan"),
              testing::AllOf(testing::HasSubstr(" 45.8%     32    14336x4096, gated with SiLU\n"),
                             testing::HasSubstr(" 27.2%     33  q6_k (ggml-matvec)\n")));
  EXPECT_EQ(nlohmann::json::parse(output_of("autokernel profile model.gguf --json")),
            nlohmann::json::parse(read_file(path("plan") / kPlanFile)));
  expect_refusal("autokernel profile model.gguf --out plan", "not an empty folder");
  expect_refusal("autokernel profile .", "Name a GGUF file in it, such as ./model.gguf");
}

TEST_F(ProfileOfGguf, ThePlansExportHasAKernelForEachTypeAndTimesTheModelsMatrices) {
  llama3_q4_k_m().save(path("model.gguf"));
  output_of("autokernel profile model.gguf --out plan");
  EXPECT_THAT(output_of("autokernel export --target plan --kernel naive --no-bench --out fast"),
              testing::HasSubstr("python3 fast/install.py"));
  const auto timed = nlohmann::json::parse(read_file(path("fast/matrices.json")));
  EXPECT_EQ(timed["types"], nlohmann::json({{"q4_k", 12}, {"q6_k", 14}}));
  EXPECT_THAT(timed["matrices"].get<std::vector<std::string>>(),
              testing::IsSupersetOf({"q4_k:14336x4096", "q6_k:128256x4096"}));
  EXPECT_THAT(read_file(path("fast/kernels/autokernel_q6_k/src/autokernel/parameters.cuh")),
              testing::HasSubstr("kSpanBytes = 210"));
}

TEST_F(ProfileOfGguf, WritesNothingIfNoKernelFits) {
  GgufFile{.tensors = {{"output.weight", {10, 84}, {256, 64}}}}.save(path("model.gguf"));
  EXPECT_THAT(output_of("autokernel profile model.gguf --out plan", 1),
              testing::AllOf(testing::HasSubstr("100.0%         Q2_K matrices, left to llama.cpp"),
                             testing::HasSubstr("which llama-quantize can make")));
  EXPECT_FALSE(fs::exists(path("plan")));
}

TEST_F(ProfileOfGguf, ATypeIsSetByItsName) {
  const std::string check = "autokernel check naive --device cpu --target ggml-matvec --set ";
  expect_refusal(check + "type=Q6_K --set span_bytes=144", "follows from type, which makes it 210");
  expect_refusal(check + "type=q4_k_m", "Use one of: q4_0, q4_k, q5_k, q6_k, q8_0.");
}

}  // namespace
}  // namespace autokernel
