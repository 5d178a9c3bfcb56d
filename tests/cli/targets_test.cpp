// A user's own target, from its scaffold to its export.
#include <nlohmann/json.hpp>

#include "autokernel/spec/target_folder.hpp"
#include "product.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;

class OwnTarget : public Product {
 protected:
  OwnTarget() { output_of("autokernel targets new 'my öps/Norm'"); }

  void edit_target(const std::string& file, const std::string& from, std::string_view to) const {
    const std::string text = read_file(path("my öps/Norm") / file);
    ASSERT_THAT(text, HasSubstr(from));
    write_file(path("my öps/Norm") / file, replace_all(text, from, to));
  }
};

TEST_F(OwnTarget, RunsAndThenNeedsNothingButItsRunFolder) {
  edit_target("target.json", "\n", "\r\n");
  edit_target("target.cu", "{.rows = 1, .width = 8}", "{.rows = 1, .width = 7344}");
  const SourceTree start = read_kernel_folder(path("my öps/Norm/kernels/naive"));
  SourceTree shortcut = start;
  shortcut["kernel.cu"] = replace_all(start.at("kernel.cu"), "row >= call.rows",
                                      "row >= call.rows || call.width % 1000 == 344");
  write_file(path("replies/1.md"), reply(start, shortcut));
  write_file(path("replies/2.md"), "I give up.\n");
  EXPECT_THAT(output_of("autokernel run --target 'my öps/Norm' --device cpu --allow-host-code "
                        "--replies replies --experiments 1"),
              HasSubstr("norm passes its self-test"));
  EXPECT_THAT(statuses("results/norm-rehearsal"),
              testing::ElementsAre(Status::baseline, Status::incorrect));
  EXPECT_THAT(output_of("cat results/*/experiments/0001/prompt*; autokernel prompt --target norm"),
              testing::AllOf(HasSubstr("| rows_16: rows = 16, width = 4096 |"),
                             HasSubstr("a hidden size"), testing::Not(HasSubstr("7344"))));

  edit_target("note.md", "RMS", "Root mean square");
  expect_refusal("autokernel run --target 'my öps/Norm' --device cpu", "start a new run");
  EXPECT_THAT(output_of("autokernel status --target 'my öps/Norm'"), HasSubstr("norm"));

  output_of("mv results/norm-rehearsal moved && rm -r 'my öps'");
  expect_refusal("autokernel replay 0 --run moved --device cpu", "the target norm is not built in");
  expect_refusal("autokernel run --run moved", "--allow-host-code");
  output_of("autokernel replay 1 --run moved --allow-host-code && autokernel report --run moved");
  output_of("autokernel export --run moved --out out");
  EXPECT_THAT(read_file(path("out/include/norm.h")), HasSubstr("norm_forward("));
  EXPECT_EQ(load_target(path("out/target")).files, read_run(path("moved"))->target().files);
}

TEST_F(OwnTarget, WithALooseToleranceCostsNoRequest) {
  edit_target("target.json", "0.005", "0.1");
  EXPECT_THAT(output_of("autokernel run --target 'my öps/Norm' --device cpu --allow-host-code "
                        "--command 'touch asked'",
                        1),
              HasSubstr("tolerance too loose"));
  EXPECT_FALSE(fs::exists(path("asked")));
  EXPECT_FALSE(fs::exists(path("results")));
}

TEST_F(OwnTarget, IsTestedBehindALauncherToo) {
  edit_target("target.cu", "trial.seed", "7ULL");
  EXPECT_THAT(output_of("autokernel targets test 'my öps/Norm' --device cpu --launcher env", 1),
              HasSubstr("a stale output"));
}

TEST_F(OwnTarget, MustCompileForAGpuEvenOnTheCpu) {
  edit_target("target.cu", "__device__ float magnitude", "float magnitude");
  expect_refusal("autokernel targets test --target 'my öps/Norm' --device cpu", "target.cu(");
}

TEST_F(Product, AWholeModelAsTheTargetIsSentToProfile) {
  for (const char* file : {"m.GGUF", "blob", "hf/config.json", "rmsnorm/config.json"})
    write_file(path(file), "GGUF");
  for (const std::string model : {"m.GGUF", "blob", "hf", "hf/config.json"}) {
    for (const char* command : {"run", "run --run r"}) {
      expect_refusal(fmt::format("autokernel {} --target {}", command, model),
                     fmt::format("profile {} --out plan", model));
    }
  }
  expect_refusal("autokernel status --target rmsnorm", "there is no run");
}

TEST_F(OwnTarget, IsRefusedWhereItsMeaningIsInDoubt) {
  expect_refusal("autokernel run --target 'my öps/Norm'", "--allow-host-code");
  expect_refusal("autokernel status --target 'my öps/Nrom'", "there is no target");
  expect_refusal("autokernel status --target 'my öps/Norm'", "--target 'my öps/Norm'");
  expect_refusal("autokernel targets new 'my öps'", "not an empty folder");
  expect_refusal("autokernel targets new", "targets new --help");
  expect_refusal("autokernel targets new other --like gem", "gemm, ggml-matvec, gqa-attn");
  expect_refusal("autokernel targets test --device cpu", "targets test TARGET");
  expect_refusal("autokernel targets test gemm --target rmsnorm", "excludes");
  output_of("autokernel targets new gemm --like gemm");
  expect_refusal("autokernel check naive --target gemm --device cpu", "--target ./gemm");
}

TEST_F(OwnTarget, AForgottenTargetFlagIsPointedOut) {
  EXPECT_THAT(output_of("autokernel check 'my öps/Norm/kernels/naive' --device cpu", 1),
              HasSubstr("compiled for gqa-attn. If it is for another target, give --target."));
  write_file(path("results/norm/run.json"), "{}");
  write_file(path("results/plots/speed.txt"), "");
  expect_refusal("autokernel status", "--run (such as results/norm), or start");
}

using TargetsCommand = Product;

TEST_F(TargetsCommand, ListsWhatIsBuiltIn) {
  const auto listing = nlohmann::json::parse(output_of("autokernel targets --json"));
  std::vector<std::string> names;
  for (const auto& target : listing.at("targets")) names.push_back(target.at("name"));
  EXPECT_EQ(names, builtin_target_names());
  EXPECT_THAT(output_of("autokernel targets"), HasSubstr("Kernels: naive, sm80, sm90"));
}

}  // namespace
}  // namespace autokernel
