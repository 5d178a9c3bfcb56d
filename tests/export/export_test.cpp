#include <nlohmann/json.hpp>

#include "autokernel/export/bundle.hpp"
#include "cli/product.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;
using testing::Not;

Bundle naive_bundle(const std::string& name) {
  return {.target = load_target("gqa-attn", {{"kv_heads", 4}}),
          .kernel = embedded_tree("kernels/gqa-attn/naive"),
          .name = name,
          .origin = "a|b`\n<c>",
          .capability = 90,
          .why_not_measured = "no NVIDIA GPU was found"};
}

TEST(Bundle, AnotherNameReachesEveryFileButTheKernel) {
  Bundle bundle = naive_bundle("draft");
  bundle.kernel["note.cuh"] = "// gqa_attn {{hash}}\n";
  SourceTree files = bundle_files(bundle);
  EXPECT_EQ(files.extract("kernel/note.cuh").mapped(), bundle.kernel["note.cuh"]);
  for (const auto& [path, text] : files) {
    EXPECT_THAT(path + text,
                Not(testing::ContainsRegex("gqa_attn|GQA_ATTN|my_op|MY_OP|\\{\\{[a-z_]+}}")))
        << path;
  }
  EXPECT_THAT(files.at("include/draft.h"), HasSubstr("draft_forward("));
  EXPECT_THAT(files.at("draft/_runtime.py"), HasSubstr("libdraft.so"));
  EXPECT_THAT(files.at("src/manifest.cuh"), HasSubstr("kCapability = 90;"));
  EXPECT_THAT(files.at("src/autokernel/parameters.cuh"), HasSubstr("kKvHeads = 4;"));
}

TEST(Card, SaysPlainlyWhatWasNotMeasured) {
  const SourceTree files = card_files(naive_bundle("gqa_attn"));
  EXPECT_THAT(files.at("card.md"), HasSubstr("| Worst error | not measured |"));
  EXPECT_THAT(files.at("card.md"), HasSubstr("no NVIDIA GPU was found"));
  EXPECT_THAT(files.at("card.md"), HasSubstr("| Kernel | `a\\|b' <c>` |"));
  EXPECT_TRUE(nlohmann::json::parse(files.at("card.json")).at("measurement").is_null());
}

TEST(Card, GivesTheBenchsFigures) {
  Bundle bundle = naive_bundle("gqa_attn");
  const SizeTiming size{.name = "small", .operations = 5e9, .bytes = 2e7, .candidate_us = 10};
  bundle.measurement = {{.name = "Some GPU"}, {.worst_error = 0.0042, .runs = {{.sizes = {size}}}}};
  const std::string card = card_files(bundle).at("card.md");
  EXPECT_THAT(card, testing::AllOf(HasSubstr("Some GPU"), HasSubstr("0.42%"),
                                   HasSubstr("| small | 10.0 | 500.0 | 2000 |"),
                                   HasSubstr(hash_tree(bundle.kernel))));
  EXPECT_THAT(card, Not(HasSubstr("not measured")));
  bundle.measurement->verdict.worst_error = 1.2e-5;
  EXPECT_THAT(card_files(bundle).at("card.md"), HasSubstr("| 0.0012% "));
}

SourceTree norm_of_zeros() {
  SourceTree kernel = embedded_tree("kernels/rmsnorm/naive");
  kernel["kernel.cu"] = replace_all(kernel["kernel.cu"], "rsqrtf(", "0 * rsqrtf(");
  return kernel;
}

using Export = Product;

TEST_F(Export, WritesTheRunsBestKernelWithItsParameters) {
  SourceTree kernel = embedded_tree("kernels/output-head/naive");
  ASSERT_THAT(kernel["products.cuh"], HasSubstr("kThreads = 64"));
  kernel["products.cuh"] = replace_all(kernel["products.cuh"], "kThreads = 64", "kThreads = 32");
  write_kernel_folder(path("mine"), kernel);
  const std::string own = " --target output-head ";
  output_of("autokernel run --device cpu --from mine --experiments 0 --set fp16=1" + own);
  const auto card = nlohmann::json::parse(
      output_of("autokernel export --out 'a b/c' --capability 8.6 --json" + own));
  EXPECT_EQ(read_kernel_folder(path("a b/c/kernel")), kernel);
  EXPECT_EQ(card.at("source_hash"), hash_tree(kernel));
  EXPECT_EQ(card.at("parameters").at("fp16"), 1);
  EXPECT_EQ(card.at("capability"), 86);
  EXPECT_TRUE(card.at("measurement").is_null());
  EXPECT_EQ(card.at("cpu_check"), "passed");
  expect_refusal("autokernel export --out d --set fp16=0" + own, "contradicts the run");
}

TEST_F(Export, WithNoGpuRefusesAWrongKernelAndRunsNoneWithoutConsent) {
  write_kernel_folder(path("zeros"), norm_of_zeros());
  const std::string command = "autokernel export --target rmsnorm --kernel zeros --out out";
  expect_refusal(command, "--allow-host-code");
  EXPECT_THAT(output_of(command + " --device cpu", 1), HasSubstr("on the CPU device as incorrect"));
  EXPECT_FALSE(fs::exists(path("out")));
}

/// A copy of a run from an H100, in which experiment 1 is kept.
class ExportOfRun : public Product {
 protected:
  void SetUp() override {
    fs::copy(AUTOKERNEL_SOURCE_DIR "/tests/fixtures/format-1/h100-rmsnorm", path("night"),
             fs::copy_options::recursive);
  }

  nlohmann::json exported_card(const std::string& folder) {
    return nlohmann::json::parse(
        output_of("autokernel export --run night --no-bench --json --out " + folder));
  }
};

TEST_F(ExportOfRun, IsForTheLatestCard) {
  const std::string best = read_run(path("night")).value().best().source_hash;
  auto record = nlohmann::json::parse(read_file(path("night/experiments/0000/verdict.json")));
  record.merge_patch(
      {{"id", 2}, {"parent", 1}, {"source_hash", best}, {"machine", {{"capability", 100}}}});
  write_file(path("night/experiments/0002/verdict.json"), record.dump());
  EXPECT_EQ(exported_card("out").at("capability"), 100);
}

TEST_F(ExportOfRun, RecordsAKernelThatItsOwnCheckFindsWrong) {
  const fs::path baseline = path("night/experiments/0000/verdict.json");
  auto record = nlohmann::json::parse(read_file(baseline));
  record["source_hash"] = hash_tree(norm_of_zeros());
  write_file(baseline, record.dump());
  output_of("cd night && rm -r experiments/0001 gain.json results.tsv report.html base best");
  write_kernel_folder(path("night/base"), norm_of_zeros());

  EXPECT_THAT(output_of("autokernel export --run night --out unchecked"),
              HasSubstr("not made without --allow-host-code"));
  output_of("autokernel export --run night --out out --allow-host-code", 1);
  EXPECT_FALSE(fs::exists(path("out")));
  EXPECT_TRUE(read_run(path("night")).value().best().is_retracted);
}

TEST_F(ExportOfRun, HoldsNoKernelThatWasFoundWrong) {
  const auto run = read_run(path("night")).value();
  const auto retract = [&](int id) {
    write_retraction(
        run.folder,
        {run.at(id).source_hash, utc_now(), run.info.machine, {.outcome = Outcome::incorrect}});
  };
  retract(1);
  EXPECT_EQ(exported_card("older").at("source_hash"), run.at(0).source_hash);
  retract(0);
  output_of("autokernel export --run night --no-bench --out none", 1);
  EXPECT_FALSE(fs::exists(path("none")));
}

TEST_F(Export, WritesNothingForAKernelThatDoesNotCompile) {
  write_kernel_folder(path("broken"), misspelt());
  EXPECT_THAT(output_of("autokernel export --kernel broken --out out", 1),
              HasSubstr("no_such_function"));
  EXPECT_FALSE(fs::exists(path("out")));
}

TEST_F(Export, RefusesBadFlagsAndLosesNoFile) {
  write_file(path("full/notes.txt"), "mine");
  const std::pair<const char*, const char*> cases[] = {
      {"--kernel naive", "--out is required"},
      {"--out out", "there is no run"},
      {"--out full --kernel naive", "not an empty folder"},
      {"--out full/notes.txt/out --kernel naive", "not a writable folder"},
      {"--out out --kernel fastest", "there is no kernel 'fastest'"},
      {"--out out --kernel naive --run night", "Leave one of them out"},
      {"--out out --kernel naive --name my-kernel", "cannot name a C function"},
      {"--out out --kernel naive --name torch", "Choose another"},
      {"--out out --kernel naive --capability 75", "from 8.0 on"},
      {"--out out --kernel naive --set head_dim=96", "head_dim=96 is not supported"},
  };
  for (const auto& [flags, message] : cases) {
    expect_refusal(std::string("autokernel export ") + flags, message);
  }
  EXPECT_EQ(read_file(path("full/notes.txt")), "mine");
  EXPECT_FALSE(fs::exists(path("out")));
}

}  // namespace
}  // namespace autokernel
