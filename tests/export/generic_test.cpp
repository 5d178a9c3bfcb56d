// The interface that a target without templates of its own is exported with.
#include <nlohmann/json.hpp>

#include "autokernel/export/bundle.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "cli/product.hpp"
#include "test_python.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;

Bundle generic_bundle(Target target) {
  SourceTree kernel = target.kernels.at("naive");
  return {
      .target = std::move(target), .kernel = std::move(kernel), .name = "mine", .capability = 80};
}

/// The built-in target as a user's, with one piece of text replaced.
Target altered_target(const std::string& name, const std::string& file, const std::string& from,
                      const std::string& to) {
  const Target builtin = builtin_target(name);
  SourceTree files = builtin.files;
  EXPECT_THAT(files.at(file), HasSubstr(from));
  files[file] = replace_all(files[file], from, to);
  Target target = parse_target(files, {});
  target.kernels = builtin.kernels;
  return target;
}

TEST(GenericBundle, LeavesNoPlaceholderAndHoldsItsTarget) {
  for (const std::string& name : builtin_target_names()) {
    const Target target = altered_target(name, "problem.cuh", "namespace ak {", "namespace  ak {");
    const SourceTree files = bundle_files(generic_bundle(target));
    for (const auto& [path, text] : files) {
      EXPECT_THAT(path + text, testing::Not(testing::ContainsRegex("my_op|MY_OP|\\{\\{[a-z_]+}}")))
          << name << ' ' << path;
    }
    EXPECT_THAT(files.at("include/mine.h"), HasSubstr("mine_tensor_bytes(")) << name;
    EXPECT_EQ(files.at("target/target.cu"), target.files.at("target.cu"));
    EXPECT_THAT(files.at("card.md"), HasSubstr("--target ./target"));
  }
}

TEST(GenericBundle, GivesWayToATargetsOwnInterfaceWhileItsContractStands) {
  const Target renoted = altered_target("gqa-attn", "note.md", "Forward", "Plain");
  EXPECT_TRUE(bundle_files(generic_bundle(renoted)).contains("mine/hf.py"));
  const Target in_fp16 = load_target("paged-attn", {{"fp16", 1}});
  EXPECT_TRUE(bundle_files(generic_bundle(in_fp16)).contains("mine/hf.py"));
}

TEST(GenericBundle, TakesFieldsThatNoInputGivesAsKeywords) {
  const Target target = altered_target("rmsnorm", "target.json", R"("size_fields": {)",
                                       R"("size_fields": {"mode": 2, "spare": 0, )");
  const SourceTree files = bundle_files(generic_bundle(target));
  EXPECT_THAT(files.at("mine/__init__.py"),
              testing::AllOf(HasSubstr("weight: _torch.Tensor, *, mode: int = 2, spare: int = 0)"),
                             HasSubstr("(x, residual, weight, mode=mode, spare=spare)")));
  EXPECT_EQ(nlohmann::json::parse(files.at("mine/signature.json")).at("options"),
            nlohmann::json({{"mode", 2}, {"spare", 0}}));
}

TEST(GenericBundle, KeepsASummaryText) {
  const Target target = altered_target("rmsnorm", "target.json", R"("summary": ")",
                                       R"("summary": "\"a\\\"\n<b>[c](d) )");
  const SourceTree files = bundle_files(generic_bundle(target));
  EXPECT_THAT(files.at("pyproject.toml"), HasSubstr(R"(description = "\"a\\\" <b>[c](d) )"));
  EXPECT_THAT(files.at("card.md"), HasSubstr(R"(\<b>\[c](d))"));
}

using GenericExport = Product;

TEST_F(GenericExport, BuildsInACProjectAndHoldsCallsToTheTargetsSizes) {
  if (shell("command -v nvcc").code != 0) GTEST_SKIP() << "nvcc is not on PATH";
  output_of(
      "autokernel export --target q4k-matvec --kernel naive --no-bench --name packed --out 'a "
      "b/packed' && "
      "cmake -S '" AUTOKERNEL_SOURCE_DIR
      "/tests/export/generic' -B 'a b' && cmake --build 'a b' -j2");
  using testing::StartsWith;
  EXPECT_THAT(split_lines(output_of("'a b/sizes'")),
              testing::ElementsAre("6912 16384 12", StartsWith("1 rows is 0."),
                                   StartsWith("1 columns is 300. The kernel takes a multiple of "
                                              "256 from 256 to"),
                                   HasSubstr("2^31 elements"), "1 x is null.",
                                   StartsWith("1 x must start on a 128-byte"),
                                   StartsWith("2 CUDA could not find a GPU")));
}

TEST_F(GenericExport, TracesAndRefusesInPyTorch) {
  if (shell("command -v nvcc").code != 0 || !test_python_has("torch")) {
    GTEST_SKIP() << "nvcc is not on PATH, or there is no PyTorch";
  }
  output_of(
      "autokernel export --target rmsnorm --kernel naive --no-bench --out out && cd out && cmake "
      "-B build && "
      "cmake --build build -j2 && PYTHONPATH=. '" +
      test_python() +
      "' '" AUTOKERNEL_SOURCE_DIR "/tests/export/generic/check_rmsnorm.py' WithoutGpu");
}

}  // namespace
}  // namespace autokernel
