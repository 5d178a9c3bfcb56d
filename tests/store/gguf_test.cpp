#include "autokernel/plan/gguf.hpp"

#include <gmock/gmock.h>

#include <random>

#include "autokernel/support/error.hpp"
#include "autokernel/support/process.hpp"
#include "autokernel/support/text.hpp"
#include "store/gguf_file.hpp"
#include "test_python.hpp"

namespace autokernel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Gguf : public testing::Test {
 protected:
  fs::path saved(const GgufFile& file, const std::string& name = "model.gguf") const {
    file.save(folder_.path() / name);
    return folder_.path() / name;
  }

  static ModelPlan plan_of(const fs::path& path) { return plan_of_gguf(read_gguf(path), path); }

  /// Each shape as "q4_k 512x256 activation biases, calls", and then what is left.
  std::vector<std::string> rows_of(const GgufFile& file) const {
    const ModelPlan plan = plan_of(saved(file));
    std::vector<std::string> rows;
    for (const PlanTarget& entry : plan.targets) {
      for (const auto& [size, calls, share] : entry.shapes) {
        rows.push_back(fmt::format("{} {}x{} {} {}, {}", entry.name, size.at("rows"),
                                   size.at("columns"), size.at("activation"), size.at("biases"),
                                   calls));
      }
    }
    for (const auto& [name, share, why] : plan.untouched) {
      rows.push_back(fmt::format("{}, {:.0f} bytes: {}", name, share * *plan.step_bytes, why));
    }
    return rows;
  }

  static void expect_refusal(const fs::path& path, const std::string& words) {
    EXPECT_THAT([&] { plan_of(path); }, testing::ThrowsMessage<Error>(HasSubstr(words)));
  }

  TemporaryFolder folder_;
};

TEST_F(Gguf, RanksLlama3ByTheBytesOfAToken) {
  const GgufFile file = llama3_q4_k_m();
  EXPECT_THAT(rows_of(file), ElementsAre("q4_k 14336x4096 1 0, 32", "q4_k 4096x14336 0 1, 16",
                                         "q4_k 4096x4096 0 0, 32", "q4_k 4096x4096 0 1, 32",
                                         "q4_k 1024x4096 0 0, 48", "q6_k 4096x14336 0 1, 16",
                                         "q6_k 128256x4096 0 0, 1", "q6_k 1024x4096 0 0, 16",
                                         "norms and biases, 1064960 bytes: they are no products"));
  const ModelPlan plan = plan_of(saved(file));
  // The whole file but for the embedding's table.
  EXPECT_EQ(plan.step_bytes, file.data_bytes() - 128256 * 16 * 144);
  EXPECT_NEAR(plan.targets[1].share, 0.272, 0.001);
  write_plan(folder_.path() / "plan", plan);
  EXPECT_EQ(read_plan(folder_.path() / "plan"), plan);
}

TEST_F(Gguf, CountsTiedEmbeddingsAndOnlyWhatIsFused) {
  const GgufFile gemma{.architecture = "gemma3",
                       .tensors = {{"token_embd.weight", kQ6K, {256, 9000}},
                                   {"per_layer_token_embd.weight", kQ6K, {256, 8000}},
                                   {"v.blk.0.ffn_up.weight", kQ4K, {256, 64}},
                                   {"blk.0.ffn_gate.weight", kQ4K, {256, 1024}},
                                   {"blk.0.ffn_up.weight", kQ4K, {256, 1024}},
                                   {"blk.0.ffn_down.weight", kQ4K, {1024, 256}},
                                   {"blk.0.post_ffw_norm.weight", kF32, {256}},
                                   {"blk.1.ffn_gate.weight", kQ4K, {256, 512}},
                                   {"blk.1.ffn_up.weight", kQ6K, {256, 512}},
                                   {"blk.1.attn_k.weight", kQ4K, {256, 8}},
                                   {"blk.1.attn_k.bias", kF32, {8}}}};
  EXPECT_THAT(rows_of(gemma),
              ElementsAre("q6_k 9000x256 0 0, 1", "q6_k 512x256 0 0, 1", "q4_k 1024x256 2 0, 1",
                          "q4_k 256x1024 0 0, 1", "q4_k 512x256 0 0, 1", "q4_k 8x256 0 1, 1",
                          HasSubstr("norms and biases, 1056 bytes")));
}

TEST_F(Gguf, NamesWhatItLeavesAndCountsOnlyTheExpertsInUse) {
  const GgufFile file{.integers = {{"llama.expert_used_count", 2},
                                   {"llama.attention.causal", 1},
                                   {"llama.block_count", 2},
                                   {"llama.nextn_predict_layers", 1}},
                      .tensors = {{"output.weight", kQ6K, {256, 16}},
                                  {"blk.0.ffn_up_exps.weight", kQ4K, {256, 100, 16}},
                                  {"blk.0.ffn_exp_embd.weight", kQ4K, {256, 16}},
                                  {"blk.0.attn_q.weight", {23, 136}, {256, 100}},
                                  {"blk.0.attn_k.weight", {137, 64}, {256, 100}},
                                  {"blk.0.attn_v.weight", {8, 272}, {576, 8}},
                                  {"blk.1.attn_q.weight", kQ4K, {256, 100}}}};
  EXPECT_THAT(rows_of(file),
              ElementsAre("q6_k 16x256 0 0, 1", HasSubstr("Q4_K experts, 28800 bytes"),
                          "IQ4_XS matrices, 13600 bytes: there is no kernel for this type",
                          HasSubstr("type 137 matrices, 6400 bytes"),
                          "Q8_0 matrices, 4896 bytes: columns must be a multiple of 256"));
}

TEST_F(Gguf, ReadsASplitModelFromAnyPart) {
  const GgufFile whole = llama3_q4_k_m();
  const auto count = std::ssize(whole.tensors);
  std::vector<fs::path> paths;
  for (int i = 0; i < 3; ++i) {
    // The first part holds only the metadata, and the others none.
    const auto from = [&](int part) { return whole.tensors.begin() + count * (part - 1) / 2; };
    GgufFile part{
        .architecture = i == 0 ? "llama" : "",
        .integers = {{"split.no", i}, {"split.count", 3}, {"split.tensors.count", count}}};
    if (i > 0) part.tensors.assign(from(i), from(i + 1));
    paths.push_back(saved(part, fmt::format("my model-0000{}-of-00003.gguf", i + 1)));
  }
  const ModelPlan expected = plan_of(saved(whole));
  for (const fs::path& path : paths) EXPECT_EQ(plan_of(path).targets, expected.targets);
  fs::rename(paths[2], folder_.path() / "renamed.gguf");
  expect_refusal(paths[0], "00003-of-00003.gguf is missing");
  expect_refusal(folder_.path() / "renamed.gguf", "NAME-00001-of-00003.gguf");
  fs::create_symlink(paths[1], paths[2]);
  expect_refusal(paths[0], "is not part 3 of 3");
}

TEST_F(Gguf, SaysWhatAnotherFileIs) {
  expect_refusal(saved({.architecture = "clip"}), "projector");
  expect_refusal(saved({.architecture = "bert", .integers = {{"bert.attention.causal", 0}}}),
                 "embedding");
  expect_refusal(saved({}), "holds no weights");
  expect_refusal(folder_.path() / "lost.gguf", "No such file");
  expect_refusal(saved({.tensors = {{"x", kF32, {8}}, {"x", kF32, {8}}}}), R"("x" twice)");
  write_file(folder_.path() / "pointer.gguf", "version https://git-lfs.github.com/spec/v1\n");
  expect_refusal(folder_.path() / "pointer.gguf", "Git LFS pointer");
  EXPECT_TRUE(is_gguf(saved({}, "sha256-0f3a")));
  EXPECT_FALSE(is_gguf(folder_.path()));
}

TEST_F(Gguf, RefusesEveryTruncationAndSurvivesAnyDamage) {
  const GgufFile file{.integers = {{"llama.expert_used_count", 2}, {"general.alignment", 32}},
                      .tensors = {{"blk.0.ffn_gate.weight", kQ4K, {256, 2}},
                                  {"blk.0.ffn_up_exps.weight", kQ4K, {256, 1, 4}},
                                  {"blk.0.ffn_up.weight", kQ4K, {256, 2}}}};
  const fs::path path = saved(file);
  for (auto size = fs::file_size(path); size-- > 0;) {
    fs::resize_file(path, size);
    expect_refusal(path, "is cut short");
  }
  std::mt19937_64 random(19);
  int refused = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::string header = file.header();
    const std::uint64_t value = trial % 2 == 0 ? random() >> random() % 64 : 1ULL << random() % 64;
    std::memcpy(&header[random() % (header.size() - 8)], &value, 1 + random() % 8);
    std::ofstream(path, std::ios::binary) << header;
    // A hole of a terabyte gives any length that is believed room to take hours.
    fs::resize_file(path, trial % 3 == 0 ? 1ULL << 40 : header.size() + file.data_bytes());
    try {
      const ModelPlan plan = plan_of(path);
      double total = 0;
      for (const PlanTarget& entry : plan.targets) total += entry.share;
      for (const UntouchedPart& part : plan.untouched) total += part.share;
      EXPECT_NEAR(total, 1, 1e-9) << trial;
    } catch (const Error& error) {
      EXPECT_EQ(error.what(), single_line(valid_utf8(error.what()))) << trial;
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST_F(Gguf, ReadsWhatTheGgufPackageWritesAsItDoes) {
  const fs::path source = AUTOKERNEL_SOURCE_DIR;
  if (!test_python_has("gguf")) GTEST_SKIP() << "There is no gguf package. Run scripts/test.";
  const ProcessResult written = run_process(
      {.command = {test_python(), source / "tests/store/write_gguf.py", folder_.path()}});
  ASSERT_TRUE(written.succeeded()) << written.errors;
  for (const char* name : {"whole.gguf", "split-00002-of-00003.gguf"}) {
    std::string listing;
    for (const GgufTensor& tensor : read_gguf(folder_.path() / name).tensors) {
      listing += fmt::format("{} {} {} {} {}\n", tensor.name, ggml_type_name(tensor.type),
                             tensor.shape.at(0), tensor.shape.at(1), tensor.bytes);
    }
    EXPECT_EQ(listing, written.output);
  }
}

}  // namespace
}  // namespace autokernel
