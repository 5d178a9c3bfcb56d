// The built-in targets other than gqa-attn, on the CPU device.
#include "autokernel/judge/build.hpp"
#include "autokernel/support/process.hpp"
#include "harness/target_cases.hpp"

namespace autokernel {
namespace {

using BuiltinTarget = testing::TestWithParam<std::string>;

TEST_P(BuiltinTarget, PassesHonestKernelsAndRejectsWrongOnes) {
  expect_target_verdicts(GetParam(), DeviceId{DeviceId::kCpu});
}

TEST_P(BuiltinTarget, CompilesForHopperWithNoSpillOrSerialisedProduct) {
  const Target target = load_target(GetParam());
  EXPECT_NE(build_target(target, {.capability = 90}, {}).cubin, "");
  for (const auto& [name, kernel] : shipped_kernels(GetParam())) {
    const Verdict verdict = compile_only(target, kernel, 90);
    EXPECT_EQ(to_string(verdict.outcome), "passed") << name << ": " << verdict.reason;
    EXPECT_THAT(verdict.compiler_log, testing::HasSubstr(" 0 bytes spill")) << name;
    EXPECT_THAT(verdict.compiler_log,
                testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes (spill|stack)|C75")))
        << name;
  }
}

TEST_P(BuiltinTarget, HasATunedKernelForHopper) {
  EXPECT_NE(best_shipped_kernel(load_target(GetParam()), {.capability = 90}), "naive");
}

INSTANTIATE_TEST_SUITE_P(Cpu, BuiltinTarget, testing::ValuesIn(targets_with_cases()), test_name_of);

// They share the harness's measure of the tensor cores.
TEST(PeerProbes, BuildWithNvcc) {
  const std::vector<std::string> path = environment_where([](auto name) { return name == "PATH"; });
  const ProcessRequest search{.command = {"sh", "-c", "command -v nvcc && command -v python3"},
                              .environment = path};
  if (!run_process(search).succeeded()) GTEST_SKIP() << "There is no nvcc or no Python.";
  const TemporaryFolder folder;
  const ProcessResult result = run_process(
      {.command = {"python3", "-B", "-", (source_folder() / "scripts").string(),
                   folder.path().string()},
       .environment = path,
       .input = "import pathlib, sys; sys.path.insert(0, sys.argv[1]); from peers import tools\n"
                "tools.build_probes(pathlib.Path(sys.argv[2]), 90)\n"});
  EXPECT_TRUE(fs::exists(folder.path() / "libprobes.so")) << result.errors;
}

}  // namespace
}  // namespace autokernel
