// The second build of a kernel. Only a GPU can run it.
#include "autokernel/compile/cubin.hpp"
#include "autokernel/compile/plan_program.hpp"
#include "autokernel/compile/toolkit_search.hpp"
#include "autokernel/judge/build.hpp"
#include "harness/kernel_cases.hpp"

namespace autokernel {
namespace {

class Nvcc : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = probe_toolkit().why_no_nvcc(); !why.empty()) GTEST_SKIP() << why;
  }
  ~Nvcc() override { setenv("PATH", path_.c_str(), 1); }

  fs::path first_on_path(const std::string& name) {
    const fs::path bin = folder_.path() / "bin";
    fs::create_directory(bin);
    setenv("PATH", (bin.string() + ':' + path_).c_str(), 1);
    return bin / name;
  }

 private:
  TemporaryFolder folder_;
  std::string path_ = std::getenv("PATH");
};

TEST_F(Nvcc, ALinkToNvccWillDo) {
  const fs::path nvcc = find_tool("nvcc").value();
  fs::create_symlink(nvcc, first_on_path("nvcc"));
  const KernelBuild built =
      build_kernel(load_target("gqa-attn"), naive(), {.capability = 90}, {}, Compiler::nvcc);
  ASSERT_EQ(built.verdict.outcome, Outcome::passed) << built.verdict.reason;
  EXPECT_TRUE(read_cubin(built.binaries.cubin).kernels.contains("attention"));
  EXPECT_NO_THROW(read_plan_program(built.binaries.ptx));
}

TEST_F(Nvcc, AnNvccOfAnotherMajorVersionIsLeftAlone) {
  const fs::path nvcc = first_on_path("nvcc");
  write_file(nvcc, "#!/bin/sh\necho 'release 11.8, V11.8.89'\n");
  fs::permissions(nvcc, fs::perms::owner_all);
  EXPECT_THAT(probe_toolkit().why_no_nvcc(), testing::StartsWith("nvcc is 11.8 and"));
}

}  // namespace
}  // namespace autokernel
