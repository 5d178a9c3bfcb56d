// The interface that a target without templates of its own is exported with.
#include <nlohmann/json.hpp>

#include "../../src/export/templates/generic/src/coverage.hpp"
#include "autokernel/export/bundle.hpp"
#include "autokernel/judge/build.hpp"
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

TEST(GenericBundle, KeepsCToTheSizesThatWereChecked) {
  ak::host::Coverage coverage;
  const auto holds = [&](std::int64_t a, std::int64_t b) {
    return coverage.holds(std::array{a, b}.data());
  };
  EXPECT_TRUE(holds(99, 99));
  coverage.checked = {{2, 9}, {8, 3}};
  EXPECT_TRUE(holds(2, 9) && holds(1, 5) && holds(7, 3));
  EXPECT_FALSE(holds(3, 4) || holds(9, 1) || holds(1, 10));
  coverage.has_gaps = true;
  EXPECT_TRUE(holds(2, 9) && holds(8, 3));
  EXPECT_FALSE(holds(1, 5) || holds(2, 3));
  EXPECT_EQ(ak::host::byte_limit(0x1p31), 0x1p31);
  EXPECT_EQ(ak::host::byte_limit(0x1p31 + 1), 0x1p32);
  EXPECT_GT(ak::host::byte_limit(0x1p32 + 1), 0x1p40);
}

using GenericExport = Product;

TEST_F(GenericExport, BuildsInACProjectIntoTheCheckedCodeAndHoldsCallsToTheTargetsSizes) {
  if (shell("command -v nvcc").code != 0) GTEST_SKIP() << "nvcc is not on PATH";
  SourceTree kernel = embedded_tree("kernels/q4k-matvec/naive");
  kernel["kernel.cu"] +=
      "#ifndef __CUDA_ARCH__\n#error A host compiler has seen the kernel.\n#endif\n";
  write_kernel_folder(path("mine"), kernel);
  EXPECT_THAT(output_of("autokernel export --target q4k-matvec --kernel mine --capability 90 "
                        "--name packed --out 'a b/packed' && rm -r 'a b/packed/kernel' && "
                        "cmake -S '" AUTOKERNEL_SOURCE_DIR "/tests/export/generic' -B 'a b' && "
                        "cmake --build 'a b' -j2"),
              HasSubstr("the kernel needs a GPU"));

  const JudgeOptions options{.worker_command = {AUTOKERNEL_BINARY_DIR "/autokernel", "worker"}};
  const std::string cubin =
      build_kernel(load_target("q4k-matvec"), kernel, {.capability = 90}, options).binaries.cubin;
  ASSERT_NE(cubin, "");
  EXPECT_NE(read_file(path("a b/packed/build/libpacked.so")).find(cubin), std::string::npos);

  using testing::StartsWith;
  EXPECT_THAT(split_lines(output_of("'a b/sizes'")),
              testing::ElementsAre("6912 16384 12", StartsWith("1 rows is 0."),
                                   StartsWith("1 columns is 300. The kernel takes a multiple of "
                                              "256 from 256 to"),
                                   HasSubstr("2^31 elements"), "1 x is null.",
                                   StartsWith("1 x must start on a 128-byte"),
                                   StartsWith("2 CUDA could not find a GPU")));

  if (!test_python_has("torch")) GTEST_SKIP() << "the rest needs PyTorch; see scripts/test";
  output_of("PYTHONPATH='a b/packed' " + test_python_unittest("export/generic", "check_packed"));
}

}  // namespace
}  // namespace autokernel
